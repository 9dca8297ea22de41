"""Reach nodes.py from a Python that lacks the package: the worker runs this from `job.save`, and the training's
Python runs it in place of `-m torch.distributed.run`."""

import importlib
import os
import runpy
import sys

if __name__ in ("__worker__", "__main__"):
    here = os.path.dirname(os.path.realpath(__file__))
    if sys.path and os.path.realpath(sys.path[0]) == here:
        sys.path[0] = os.getcwd()  # as with -m
    runpy.run_path(os.path.join(here, "..", "launch.py"), run_name="returnn_dist_compat.launch")["_load_package"]()
    nodes = importlib.import_module("returnn_dist_compat.sisyphus.nodes")
    if __name__ == "__worker__":
        nodes.run_in_worker(globals()["job"])
    else:
        nodes.run_torchrun(sys.argv[1], sys.argv[3:])
