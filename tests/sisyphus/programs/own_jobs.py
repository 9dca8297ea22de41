"""A recipe with a user's own job classes, which run on the real Sisyphus and on the STAND-IN."""

import os
import shlex
import subprocess
import types

from sisyphus import Job, Task


class Runs(Job):
    """Starts a script of its RETURNN."""

    def __init__(self, returnn_root, python, script="rnn.py", arguments=()):
        self.returnn_root, self.python, self.script, self.arguments = (
            returnn_root,
            python,
            script,
            arguments,
        )

    def tasks(self):
        yield from (Task(name) for name in ("create_files", "run") if hasattr(self, name))

    def command(self):
        root = (
            self.returnn_root.get_path()
            if hasattr(self.returnn_root, "get_path")
            else self.returnn_root
        )
        return [self.python, os.path.join(root, self.script), *self.arguments]

    def run(self):
        subprocess.check_call(self.command())


class RunsItsScript(Runs):
    """As ReturnnTrainingFromFileJob does."""

    def create_files(self):
        with open("rnn.sh", "w") as script:
            script.write(f"#!/bin/sh\n{shlex.join(self.command())}\n")
        os.chmod("rnn.sh", 0o755)

    def run(self):
        subprocess.check_call(["./rnn.sh"])


class Training(RunsItsScript):
    """One that release 9696b79 hooks."""

    def _get_run_cmd(self):
        return [self.python, "-mtorch.distributed.run", "--standalone", "--nproc-per-node=2"] + [
            self.returnn_root.join_right("rnn.py").get_path(),
            *self.arguments,
        ]

    def command(self):
        return self._get_run_cmd()


class Unrelated(Job):
    def __init__(self, number):
        self.number = number


class OwnState(Runs):
    def __getstate__(self):
        return 2, super().__getstate__()

    def __setstate__(self, state):
        super().__setstate__(state[1])


class SetsAndGets(Job):
    def __init__(self, returnn_root):
        self.returnn_root = returnn_root
        self.written, self.spoiled = self.output_var("written"), self.output_var("spoiled")

    def tasks(self):
        yield Task("run")

    def run(self):
        import numpy

        self.written.set([numpy.float64(0.25)])
        with open(self.spoiled.get_path(), "w") as file:
            file.write("[np.float64(0.5)]")
        print("READ", self.written.get(), self.spoiled.get())


class Observes(Runs):
    """Prints what a job can see of itself, its root and its commands."""

    def run(self):
        root = self.returnn_root.get_path()
        print("SEEN root", root, sum(len(names) for _, _, names in os.walk(root)))
        print("SEEN attributes", sorted(vars(self)), type(self).__mro__)
        print("SEEN variables", sorted(os.environ.items()))
        print("SEEN arguments", subprocess.run(self.command(), check=True).args)
        subprocess.check_call(["echo", "SEEN a path in a command", *self.command()])
        subprocess.check_call(shlex.join(self.command()), shell=True)
        assert os.system(shlex.join(self.command())) == 0
        try:
            subprocess.check_call([*self.command(), "fail"])
        except subprocess.CalledProcessError as error:
            print("SEEN error", error)


class EndsInEachWay(Runs):
    """Starts report_end.py in each way, lets it end in each way, and prints what comes back."""

    def run(self):
        line = shlex.join(self.command())
        for name, shell in (("rnn.sh", "/usr/bin/env bash"), ("posix.sh", "/bin/sh -e")):
            with open(name, "w") as script:
                script.write(f'#!{shell}\ntrap "" USR1\nexport ZERO="$0"\n{line} "$@"')
            os.chmod(name, 0o755)
        with open("plain.sh", "w") as script:  # as i6_core writes it
            script.write(f'#!/usr/bin/env bash\n{line} "$1"')
        os.chmod("plain.sh", 0o755)
        starts = [["./plain.sh"], ["./rnn.sh"], ["./posix.sh"], ["bash", "-e", "plain.sh"]]
        starts += [self.command(), ["bash", "-c", f'{line} "$0"'], ["sh", "-c", "./plain.sh $0"]]
        for start in starts:
            for ending in ("0", "3", "raise", "SIGKILL", "SIGTERM"):
                done = subprocess.run([*start, ending], input=b"input", stdout=subprocess.PIPE)
                print(done.stdout.decode(), "SEEN status", ending, done.returncode, flush=True)


class Distributed(Job):
    """Has the attributes and the command of i6_core's training."""

    def __init__(self, returnn_root, python, launcher, config, nodes=None):
        self.returnn_root, self.returnn_python_exe = returnn_root, python
        self.launcher, self.config = launcher, config
        self.horovod_num_processes, self.multi_node_slots = 2, nodes
        self.returnn_config = types.SimpleNamespace(config={"torch_distributed": {}})

    def tasks(self):
        yield Task("run", resume="run")

    def run(self):
        script = [self.returnn_root.join_right("rnn.py").get_path(), self.config]
        if self.launcher == "mpirun":
            options = "-np 2 -bind-to none -map-by slot -mca pml ob1 -mca btl ^openib".split()
            subprocess.check_call(["mpirun", *options, self.returnn_python_exe, *script])
        else:
            options = [f"--nnodes={self.multi_node_slots}", "--nproc-per-node=2"]
            torchrun = [self.returnn_python_exe, "-mtorch.distributed.run", *options]
            subprocess.check_call([*torchrun, *script])
