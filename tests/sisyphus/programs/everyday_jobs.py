"""A recipe whose jobs do more than start rnn.py. For real Sisyphus."""

import os
import subprocess
import sys

from sisyphus import Job, Task


class Small(Job):
    """Takes any arguments as attributes."""

    def __init__(self, *, returnn_root=None, values=None):
        self.returnn_root, self.out = returnn_root, self.output_var("result")
        vars(self).update(values or {})

    def tasks(self):
        yield Task("run", mini_task=True)


class Numbered(Small):
    horovod_num_processes = 2

    def tasks(self):
        yield Task("run", resume="run", args=[7, 8], mini_task=True)

    def _get_run_cmd(self, number):
        return ["touch", f"ran {number}"]

    def run(self, number):
        subprocess.check_call(self._get_run_cmd(number))
        self.out.set(True)


class Loads(Small):
    def run(self):
        import torch

        self.out.set(torch.load(self.file)["epoch"])


class Averages(Small):
    """Would write its first line twice if it ran again in the same folder."""

    def run(self):
        with open(self.out.get_path(), "a") as result:
            result.write("'once'")
        tool = os.path.join(self.returnn_root.get_path(), "tools/torch_avg_checkpoints.py")
        subprocess.check_call(
            [sys.executable, tool, "--checkpoints", self.file, "--output_path", "mean.pt"]
        )


class Exports(Small):
    def run(self):
        import torch

        names = {"input_names": ["data"], "dynamic_axes": {"data": {0: "batch"}}}
        torch.onnx.export(torch.nn.Linear(3, 2), (torch.ones(4, 3),), "model.onnx", **names)
        self.out.set(os.path.getsize("model.onnx") > 0)


class SetsNumpy(Small):
    def run(self):
        import numpy

        self.out.set({"rates": [numpy.float64(0.25)], "count": numpy.int64(3)})


class Reads(Small):
    def run(self):
        self.out.set(self.variable.get()["rates"][0] * 2)


class ListsModules(Small):
    def run(self):
        self.out.set(sorted({"torch", "returnn", "returnn_dist_compat"} & set(sys.modules)))
