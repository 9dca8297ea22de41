"""Take the fixes from the Sisyphus manager to the jobs that it starts.

A worker knows only `job.save`. So while Sisyphus writes that file, the job gives pickle a `returnn_root` that leads
through this package. The job in the manager, and with it the hash, stays as it is.
"""

from __future__ import annotations

import contextlib
import contextvars
import gzip
import logging
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, Callable, Iterable, Mapping

from ..core import settings
from ..core.fix import Fix
from ..core.patching import Function, Patches
from ..core.report import PREFIX, warn_once
from ..sisyphus import hooked_root, job_folder, nodes, saved_job
from ..sisyphus.basics import Job, sisyphus_settings
from ..sisyphus.saved_job import State
from . import known_errors

_being_saved: contextvars.ContextVar[Job] = contextvars.ContextVar("job", default=None)
_saved_root: dict[str, str] = {}  # by job: the `returnn_root` with which this manager has saved it
_warned: set[tuple[str, str]] = set()


def _patch_jobs(graph: ModuleType, patches: Patches) -> None:
    # Not sisyphus.job, which is still half imported when settings.py runs.
    patches.wrap(graph.Job, "_sis_setup_directory", _set_up)
    patches.wrap(graph.Job, "__reduce_ex__", _reduce)


def _set_up(original: Function, job: Job, *args: Any, **kwargs: Any) -> None:
    """Sisyphus calls this before each submission, and writes once for each start of the manager and each resume."""
    if not saved_job.is_concerned(job):
        original(job, *args, **kwargs)
        return
    earlier = _saved_root.pop(job._sis_id(), None)
    _while_saving(job, lambda: original(job, *args, **kwargs))
    if job._sis_id() not in _saved_root:  # it wrote nothing, but the real root may have appeared since
        _save_again(job, earlier)


def _while_saving(job: Job, action: Callable[[], Any]) -> Any:
    before = _being_saved.set(job)
    try:
        return action()
    finally:
        _being_saved.reset(before)


def _reduce(original: Function, job: Job, protocol: int) -> object:
    reduced = original(job, protocol)
    if job is not _being_saved.get():
        return reduced
    make, arguments, state, *rest = reduced
    return (make, arguments, saved_job.with_changes(*_state_and_changes(job, state)), *rest)


def _state_and_changes(job: Job, attributes: State) -> tuple[State, State]:
    state = dict(attributes)
    changes: State = {}
    try:
        saved_job.restore(state)
        if not sys.modules["sisyphus.job"].job_finished(job._sis_path()):
            changes = saved_job.changes_for(job, state)
            saved_job.update_script(job, state, changes)
        if "run" in changes and nodes.lacks_slurm(job):
            _warn(job, f"will fail: {nodes.NEEDS_SLURM}")
    except Exception as error:
        _cannot_hook(job, error)
    root = changes.get("returnn_root", "")
    _saved_root[job._sis_id()] = str(getattr(root, "path", root))
    return state, changes


def _save_again(job: Job, earlier_root: str | None) -> None:
    _, changes = _state_and_changes(job, job.__dict__)
    if changes and _saved_root[job._sis_id()] != earlier_root:
        try:
            path = job._sis_path(sisyphus_settings().JOB_SAVE)
            hooked_root.replace_file(path, gzip.compress(_while_saving(job, lambda: pickle.dumps(job))))
        except Exception as error:
            _cannot_hook(job, error)


def _patch_manager(manager: ModuleType, patches: Patches) -> None:
    told = False

    def print_overview(original: Function, manager: Any, *args: Any, **kwargs: Any) -> None:
        """Sisyphus prints the states, and then offers to clear the jobs that have failed."""
        nonlocal told
        original(manager, *args, **kwargs)
        if not told:
            told = True
            with contextlib.suppress(Exception):  # a hint must not stop the manager
                _tell_of_curable_jobs(manager.jobs)

    patches.wrap(manager.Manager, "run_jobs", _run_jobs)
    if settings.mode() != "off":
        patches.wrap(manager.Manager, "print_state_overview", print_overview)


def _tell_of_curable_jobs(jobs: Mapping[str, Iterable[Job]]) -> None:
    stopped = [job for state in job_folder.STOPPED for job in jobs.get(state.value, ())]
    errors = known_errors()
    reports = (job_folder.examine(Path(job._sis_path()), errors) for job in stopped if saved_job.is_concerned(job))
    count = sum(bool(report and report.is_curable) for report in reports)
    if count:
        logging.warning(
            "%s%s failed with an error that this package cures. Do not clear jobs: that moves their checkpoints away. "
            "Stop the manager, run `returnn-dist-compat resume` here, and start it again.",
            PREFIX,
            "1 job has" if count == 1 else f"{count} jobs have",
        )


def _run_jobs(original: Function, manager: object, *args: Any, **kwargs: Any) -> object:
    """A job that an earlier manager has queued is not set up again, but has yet to read `job.save`."""
    try:
        settings.timeout_in_seconds()
    except ValueError as error:
        warn_once(f"{error} Distributed trainings will stop with this error.")
    for job in getattr(manager, "jobs", {}).get(sisyphus_settings().STATE_QUEUE, ()):
        if saved_job.is_concerned(job) and job._sis_id() not in _saved_root:
            _save_again(job, None)
    return original(manager, *args, **kwargs)


def _patch_toolkit(toolkit: ModuleType, patches: Patches) -> None:
    patches.wrap(toolkit, "load_job", _load_job)


def _load_job(original: Function, *args: Any, **kwargs: Any) -> object:
    job = original(*args, **kwargs)
    if saved_job.is_concerned(job):
        try:
            saved_job.restore(job.__dict__)
        except (OSError, ValueError) as error:
            _cannot_hook(job, error)
    return job


def _patch_cleaner(cleaner: ModuleType, patches: Patches) -> None:
    if hasattr(cleaner, "search_for_unused"):
        patches.wrap(cleaner, "search_for_unused", _spare_hooked_roots)


def _spare_hooked_roots(original: Function, *args: Any, **kwargs: Any) -> set[str]:
    """The cleaner takes all that is no job for unused, and running jobs import from this folder."""
    ours = os.path.abspath(os.path.join(sisyphus_settings().WORK_DIR, hooked_root.FOLDER))
    return {path for path in original(*args, **kwargs) if os.path.abspath(path) != ours}


def _cannot_hook(job: Job, error: Exception) -> None:
    why = f"{type(error).__name__}: {error}"
    _warn(job, f"cannot be hooked ({why}). Install returnn-dist-compat for its returnn_python_exe instead.")


def _warn(job: Job, text: str) -> None:
    if (job._sis_id(), text) not in _warned:
        _warned.add((job._sis_id(), text))
        logging.warning("%s%s %s", PREFIX, job._sis_path(), text)


FIX = Fix(
    summary="Takes the fixes from the Sisyphus manager to every job that has a `returnn_root`.",
    needed_by="Sisyphus jobs whose own Python lacks this package",
    patches={
        "sisyphus.graph": _patch_jobs,
        "sisyphus.manager": _patch_manager,
        "sisyphus.toolkit": _patch_toolkit,
        "sisyphus.cleaner": _patch_cleaner,
    },
)
