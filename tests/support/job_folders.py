"""Job folders laid out as Sisyphus does, for the commands that read them."""

import gzip
import os
import pickle
import time
from types import SimpleNamespace

from returnn_dist_compat.sisyphus.saved_job import Entry, _member

from . import NO_CPU_BACKEND

SINGLE = "backend = 'torch'\n"
IN_RETURNN = [
    "/r/rnn.py <module>",
    "/r/returnn/__main__.py main",
    "/r/returnn/torch/engine.py train_epoch",
]
IN_THE_WORKER = ["/s/sisyphus/task.py run", "/setup/recipe/own.py run"]
LOAD = "/site-packages/torch/serialization.py load"
NUMPY_VALUE = (
    "WeightsUnpickler error: Unsupported global: GLOBAL numpy.core.multiarray.scalar "
    "was not allowed"
)
REFUSED = "_pickle.UnpicklingError: Weights only load failed. This file can still be loaded\n\t"


def traceback(error, *frames, prefix=""):
    """Each frame is "FILE FUNCTION"."""
    lines = [
        '  File "{}", line 7, in {}\n    call()'.format(*frame.split())
        for frame in frames or IN_RETURNN
    ]
    text = "\n".join(["Traceback (most recent call last):", *lines, error])
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


START = (
    "[2026-01-01] INFO: Start Job: Job<...> Task: run\nUname: uname_result(system='Linux', "
    "node='cn-07')\n"
)
START += "[2026-01-01] INFO: Starting subtask for arg id: 0 args: []\n"
CURED = START + traceback(f"RuntimeError: {NO_CPU_BACKEND}")
RATE_REFUSED = START + traceback(REFUSED + NUMPY_VALUE, *IN_RETURNN, LOAD)
IN_A_RECIPE = START + traceback(REFUSED + NUMPY_VALUE, *IN_THE_WORKER, LOAD)
RECIPE = """
class Resumes(Job):
    def tasks(self):
        yield Task("create_files", mini_task=True)
        yield Task("run", resume="run")
class ReturnnTrainingJob(Resumes): pass
class ReturnnRasrDumpHDFJob(Job):
    def tasks(self):
        yield Task("run")
class TorchOnnxExportJob(ReturnnRasrDumpHDFJob): pass
"""


class Trap:
    def __init__(self, *call):
        self.call = call or (os.mkdir, "unpickled")

    def __reduce__(self):
        return self.call[0], self.call[1:]


def saved_job(setup, folder, hooked, **attributes):
    config = SimpleNamespace(config={"torch_distributed": {}})
    job = SimpleNamespace(trap=Trap(), returnn_root="/returnn", returnn_config=config)
    vars(job).update(attributes, _sis_id_cache=f"i6_core/returnn/training/{folder.name}")
    if hooked is True:
        entry = Entry(folder.name, f"{setup}/work/.dist_compat/package", {})
        return _member(entry) + gzip.compress(pickle.dumps(job))
    if hooked:
        job.returnn_root = (
            f"{folder}/dist_compat" if hooked == "format 1" else f"{setup}/work/.dist_compat"
        )
        job.returnn_root += "/0123456789ab"
    return gzip.compress(pickle.dumps(job))


def make_job(
    setup,
    name="ReturnnTrainingJob.a",
    config="torch_distributed = {}\n",
    hooked=False,
    files=None,
    age=3600,
):
    """`hooked` may be "format 1" or "format 2". All files are `age` seconds old."""
    folder = setup / "work/i6_core/returnn/training" / name
    (folder / "output/models" if "Training" in name else folder / "output").mkdir(parents=True)
    (folder / "job.save").write_bytes(saved_job(setup, folder, hooked))
    recipe = setup / "recipe/i6_core/returnn/training.py"
    recipe.parent.mkdir(parents=True, exist_ok=True)
    recipe.write_text(RECIPE)
    then = time.time() - age
    for file, text in {
        "output/returnn.config": config,
        "info": "ALIAS: my/run\n",
        **(files or {}),
    }.items():
        if text is not None:
            (folder / file).write_bytes(text.encode(errors="surrogateescape"))
            os.utime(folder / file, (then, then))
    return folder


def failure(log, task="run.1"):
    return {f"error.{task}": "", f"log.{task}": log}


def submissions(*hours, progress=None, numbers=(1,)):
    """The text of a submit_log, with one line for each time limit."""
    each = [
        {"mem": 4.0, "time": it, "engine_name": "slurm", "completed_fraction": progress}
        for it in hours
    ]
    return "".join(f"{(list(numbers), it)!r}\n" for it in each)
