"""Take the hook from the Sisyphus manager to the trainings that it starts.

A worker knows only `job.save`. So once Sisyphus has written that file, we write it again, with a `returnn_root`
that leads through the hook. The job in the manager, and with it the hash, stays as it is.
"""

from __future__ import annotations

import copy
import gzip
import io
import logging
import os
import pickle
import re
import sys
from typing import Any, Callable

from .. import jobfolder
from .._patching import wrap
from .._report import PREFIX

_CHOICE = "returnn_dist_compat"  # the job attribute by which a recipe leaves a job out, or takes one in
_VARIABLES = ("RETURNN_DIST_COMPAT", "RETURNN_DIST_COMPAT_BACKEND", "RETURNN_DIST_COMPAT_PREFLIGHT")
_seen: set[str] = set()
_warned: set[tuple[str, str]] = set()


def patch_jobs(graph: Any) -> None:
    # Not sisyphus.job, which is still half imported when settings.py runs.
    wrap(graph.Job, "_sis_setup_directory", _set_up)


def patch_manager(manager: Any) -> None:
    wrap(manager.Manager, "run_jobs", _run_jobs)


def _set_up(original: Callable[..., Any], job: Any, *args: Any, **kwargs: Any) -> Any:
    if not _may_train(job):
        return original(job, *args, **kwargs)
    before = _stamp(_saved(job))
    result = original(job, *args, **kwargs)
    # Sisyphus calls this often, and writes once for each start of the manager and each resubmission.
    if _stamp(_saved(job)) != before:
        _hook(job)
    return result


def _run_jobs(original: Callable[..., Any], manager: Any, *args: Any, **kwargs: Any) -> Any:
    """A job that an earlier manager has queued is not set up again, but has yet to read `job.save`."""
    for job in getattr(manager, "jobs", {}).get(sys.modules["sisyphus.global_settings"].STATE_QUEUE, ()):
        if _may_train(job) and job._sis_id() not in _seen:
            _hook(job)
    return original(manager, *args, **kwargs)


def _may_train(job: Any) -> bool:
    return _CHOICE in vars(job) or any("Train" in cls.__name__ for cls in type(job).__mro__)


def _saved(job: Any) -> str:
    return str(job._sis_path(sys.modules["sisyphus.global_settings"].JOB_SAVE))


def _hook(job: Any) -> None:
    _seen.add(job._sis_id())
    try:
        changes = {} if sys.modules["sisyphus.job"].job_finished(job._sis_path()) else _changes(job)
        if changes:
            jobfolder.replace_file(_saved(job), gzip.compress(_pickled_with(job, changes)))
    except Exception as error:
        _cannot_hook(job, f"{type(error).__name__}: {error}")


def _changes(job: Any) -> dict[str, Any]:
    """The attributes that the saved job gets in place of its own."""
    distributed, choice = _is_distributed(job), getattr(job, _CHOICE, None)
    if choice is not None and not isinstance(choice, bool):
        raise ValueError(f"job.{_CHOICE} is {choice!r}, and must be True or False")
    if choice is False:  # also where the training's own Python has the package
        environment = copy.deepcopy(getattr(job, "_sis_environment", None))
        if environment:
            environment.set("RETURNN_DIST_COMPAT", "0")
        return {"_sis_environment": environment} if environment else {}
    if not (distributed or choice):
        return {}

    launcher = getattr(job, "distributed_launch_cmd", "mpirun")
    if distributed and getattr(job, "horovod_num_processes", None) and launcher == "mpirun":
        _warn(
            job,
            "has torch_distributed, but is started by mpirun, which does not set RANK. "
            'Give it distributed_launch_cmd="torchrun", which keeps its hash.',
        )
    if not (choice or _reads_root(type(job), "_get_run_cmd", set())) or not hasattr(job.returnn_root, "join_right"):
        _cannot_hook(job, "it has no _get_run_cmd that starts rnn.py from the Path in self.returnn_root")
        return {}
    environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
    root = copy.copy(job.returnn_root)
    root.creator, root.path = None, jobfolder.prepare(job._sis_path(), job.returnn_root.get_path(), environment)
    return {"returnn_root": root}


def _is_distributed(job: Any) -> bool:
    config = getattr(job, "returnn_config", None)
    for values in (getattr(config, "post_config", None), getattr(config, "config", None)):
        if values and "torch_distributed" in values:
            return values["torch_distributed"] is not None
    if getattr(job, "horovod_num_processes", None) and getattr(job, "distributed_launch_cmd", None) == "torchrun":
        return True  # its config sets the key in code, such as a serialized epilog
    texts = [getattr(config, name, None) for name in ("python_prolog", "python_epilog")]
    texts = [text for value in texts for text in (value if isinstance(value, (list, tuple)) else [value])]
    file = getattr(job, "returnn_config_file_in", None)  # ReturnnTrainingFromFileJob
    if file is not None and os.path.isfile(file.get_path() if hasattr(file, "get_path") else file):
        with open(file.get_path() if hasattr(file, "get_path") else file, errors="replace") as text:
            texts.append(text.read())
    return any(isinstance(text, str) and re.search(r"(?m)^\s*torch_distributed\s*=(?!\s*None)", text) for text in texts)


def _reads_root(cls: type, method: str, seen: set[str]) -> bool:
    """Whether `method`, or one that it calls, uses `returnn_root`. Read from the code: a call could do anything."""
    seen.add(method)
    for base in cls.__mro__:
        function = vars(base).get(method)
        function = getattr(function, "fget", None) or getattr(function, "__wrapped__", function)
        names = getattr(getattr(function, "__code__", None), "co_names", None)
        if names is not None:
            if "returnn_root" in names or any(_reads_root(cls, name, seen) for name in set(names) - seen):
                return True
            if method not in names:  # no call of the base class's method
                return False
    return False


def _pickled_with(job: Any, changes: dict[str, Any]) -> bytes:
    class Pickler(pickle.Pickler):
        def reducer_override(self, value: Any) -> Any:
            if value is not job:
                return NotImplemented
            make, arguments, state, *rest = job.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return (make, arguments, {**state, **changes}, *rest)

    file = io.BytesIO()
    Pickler(file).dump(job)
    return file.getvalue()


def _stamp(path: str) -> tuple[int, ...] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _cannot_hook(job: Any, why: str) -> None:
    _warn(job, f"cannot be hooked ({why}). Install returnn-dist-compat for its returnn_python_exe instead.")


def _warn(job: Any, text: str) -> None:
    if (job._sis_id(), text) not in _warned:
        _warned.add((job._sis_id(), text))
        logging.warning("%s%s %s", PREFIX, job._sis_path(), text)
