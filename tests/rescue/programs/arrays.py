"""A recipe of array jobs."""

import glob
import os
import time

from sisyphus import Job, Task, gs


class Resumes(Job):
    def __init__(self, number, size):
        self.size, self.returnn_root = size, "/returnn"

    def tasks(self):
        yield Task("create_files")
        yield Task("run", resume="run", args=range(self.size))

    def create_files(self):
        pass

    run = create_files


class CannotResume(Resumes):
    def tasks(self):
        yield Task("create_files")
        yield Task("run", args=range(self.size))


class Scores(Job):
    """Task 1 loads a checkpoint that stock refuses. Task 2 runs until there is a file `go`."""

    def __init__(self, checkpoint):
        self.checkpoint = checkpoint
        self.parts = [self.output_path(f"part.{number}") for number in (1, 2, 3)]

    def tasks(self):
        yield Task("create_files", mini_task=True)
        yield Task(
            "run", args=[1, 2, 3], rqmt={"cpu": 1, "sbatch_args": ["-w", "node1", "--exclusive"]}
        )

    def create_files(self):
        for name in "1.a 1.b 2.a 2.b 3.a 3.b".split():
            open(name, "w").close()

    def run(self, number):
        if number == 1:
            import torch

            torch.load(self.checkpoint)
        while number == 2 and not os.path.exists(f"{gs.BASE_DIR}/go"):
            time.sleep(0.2)
        with open(self.parts[number - 1].get_path(), "a") as file:
            file.write(str(len(glob.glob(f"{number}.*"))))
