"""Job folders laid out as Sisyphus does, for the commands that read them."""

import gzip
import os
import pickle
import time
from types import SimpleNamespace

from returnn_dist_compat import __version__

from . import NO_CPU_BACKEND

CURED = f"Start Job: Job<...>\nRuntimeError: {NO_CPU_BACKEND}\n"
SINGLE = "backend = 'torch'\n"


class Trap:
    def __init__(self, *call):
        self.call = call or (os.mkdir, "unpickled")

    def __reduce__(self):
        return self.call[0], self.call[1:]


def saved_job(setup, folder, hooked, **attributes):
    config = SimpleNamespace(config={"torch_distributed": {}})
    job = SimpleNamespace(**{"trap": Trap(), "returnn_root": "/returnn", "returnn_config": config, **attributes})
    if hooked is True:
        names = {"package": f"{setup}/work/.dist_compat/package", "release": __version__, "variables": {}}
        job._sis_dist_compat = Trap(exec, "1 / 0", names)
    elif hooked:
        job.returnn_root = f"{folder}/dist_compat" if hooked == "format 1" else f"{setup}/work/.dist_compat"
        job.returnn_root += "/0123456789ab"
    return gzip.compress(pickle.dumps(job))


def make_job(setup, name="ReturnnTrainingJob.a", config="torch_distributed = {}\n", hooked=False, files=None, age=3600):
    """`hooked` may be "format 1" or "format 2". All files are `age` seconds old."""
    folder = setup / "work/i6_core/returnn/training" / name
    (folder / "output/models" if "Training" in name else folder / "output").mkdir(parents=True)
    (folder / "job.save").write_bytes(saved_job(setup, folder, hooked))
    then = time.time() - age
    for file, text in {"output/returnn.config": config, "info": "ALIAS: my/run\n", **(files or {})}.items():
        if text is not None:
            (folder / file).write_bytes(text.encode(errors="surrogateescape"))
            os.utime(folder / file, (then, then))
    return folder


def failure(log, task="run.1"):
    return {f"error.{task}": "", f"log.{task}": log}


def submissions(*hours, progress=None, numbers=(1,)):
    """The text of a submit_log, with one line for each time limit."""
    each = [{"mem": 4.0, "time": it, "engine_name": "slurm", "completed_fraction": progress} for it in hours]
    return "".join(f"{(list(numbers), it)!r}\n" for it in each)
