"""In the Sisyphus manager: a worker knows only `job.save`, so that has to bring the package along.

The job in the manager, and with it the hash, stays as it is.
"""

from __future__ import annotations

import contextlib
import logging
import os
import sys
import time
from pathlib import Path
from typing import Any, ContextManager

from ..hooking import record, settings
from ..hooking.patching import Function, Patches, failing_open
from ..hooking.report import PREFIX, warn_once
from . import job_values
from .files import IN_EVERY_WORKER, OUR_FOLDER, Job, is_finished, sisyphus_settings, work_folder
from .hashes import keeping

_TRUSTED_FOR = 10  # seconds, so that a round of submissions verifies our copy once
_STOPPED = ("error", "retry_error", "interrupted_not_resumable")  # Sisyphus's states
_HINT = (
    "Before you clear a failed job, which moves its checkpoints away, run "
    "`returnn-dist-compat jobs` here. It says why each has failed, and whether `resume` can help."
)

# Only an install or settings.py imports us this early, and both do so in every worker too.
_is_early = "sisyphus.manager" not in sys.modules
_verified_at = -float("inf")
_seen_in_the_queue: set[str] = set()


def patch_jobs(graph: Any, patches: Patches) -> None:
    """Add our entry whenever Sisyphus sets a job up, which it does before each submission."""

    def set_up(original: Function, job: Job, *args: Any, **kwargs: Any) -> None:
        original(job, *args, **kwargs)
        with _warning_on_failure(job):
            _add_entry(job, replaces=True)

    if not record.is_worker():
        # Load these now, as the package may be updated or removed while a manager runs for weeks.
        from . import package_copy, saved_job  # noqa: F401

        package_copy.sources_for_jobs()
    patches.wrap(graph.Job, "_sis_setup_directory", set_up)


def _add_entry(job: Job, replaces: bool) -> None:
    """Put our entry into a job's `job.save`. Only with `replaces` does an earlier one go."""
    # A worker hashes too, in a job's `update`. So with kept hashes, every worker needs the package.
    if not (job_values.runs_returnn(job) or keeping.is_active()) or is_finished(job):
        return
    from . import saved_job

    variables = settings.given()
    is_off = job_values.is_left_out(job) or not record.is_on("sisyphus_jobs")
    if is_off:
        variables = {settings.MODE: "0"}  # in case the job's own Python has the package
    elif job_values.runs_returnn(job):
        job_values.root_to_hook(job)
    package = _verified_copy() if keeping.is_active() or not is_off else None
    path = Path(job._sis_path(sisyphus_settings().JOB_SAVE))
    if replaces or not saved_job.has_entry(path):
        name = job._sis_id().rpartition("/")[2]
        saved_job.set_entry(path, saved_job.Entry(name, package, variables))


def _verified_copy() -> str:
    """Return the folder of our copy for the jobs, and write or repair it if that is due."""
    global _verified_at
    from . import package_copy

    folder = package_copy.folder_in(work_folder())
    if time.monotonic() - _verified_at > _TRUSTED_FOR or not os.path.isdir(folder):
        package_copy.prepare(work_folder())
        _verified_at = time.monotonic()
    return folder


def _warning_on_failure(job: Job) -> ContextManager[None]:
    """Turn an error of ours into a warning, so that the job is submitted as on stock."""
    way_out = "Install this package for its returnn_python_exe instead"
    return failing_open(f"{job._sis_path()} cannot be hooked. {way_out}")


def patch_manager(manager: Any, patches: Patches) -> None:
    """Hook the jobs that are queued already, and point to `jobs` once one has failed."""
    has_hinted = False

    def print_overview(original: Function, manager: Any, *args: Any, **kwargs: Any) -> None:
        """Sisyphus prints the states, and then offers to clear the jobs that have failed."""
        nonlocal has_hinted
        original(manager, *args, **kwargs)
        if not record.is_on("sisyphus_jobs"):
            return
        _note_where_the_import_is()
        if not has_hinted and any(manager.jobs.get(state) for state in _STOPPED):
            has_hinted = True
            logging.warning("%s%s", PREFIX, _HINT)

    patches.wrap(manager.Manager, "run_jobs", _run_jobs)
    patches.wrap(manager.Manager, "print_state_overview", print_overview)


def _note_where_the_import_is() -> None:
    """Tell `jobs` whether every worker will have the package, or only those of hooked jobs."""
    marker = Path(work_folder(), IN_EVERY_WORKER)
    with contextlib.suppress(OSError):
        if _is_early:
            marker.parent.mkdir(exist_ok=True)
            marker.touch()
        else:
            marker.unlink(missing_ok=True)


def _run_jobs(original: Function, manager: Any, *args: Any, **kwargs: Any) -> object:
    """A queued job is not set up again, but has yet to read `job.save` and our copy."""
    try:
        settings.timeout_in_seconds()
    except ValueError as error:
        warn_once(f"{error} Distributed trainings will stop with this error.")
    for job in manager.jobs.get(sisyphus_settings().STATE_QUEUE, ()):
        if job._sis_id() not in _seen_in_the_queue:
            _seen_in_the_queue.add(job._sis_id())
            with _warning_on_failure(job):
                _add_entry(job, replaces=False)
    return original(manager, *args, **kwargs)


def patch_toolkit(toolkit: Any, patches: Patches) -> None:
    """Keep a `job.save` of format 1 or 2, which a user loads, from spoiling the live job."""

    def load_job(original: Function, *args: Any, **kwargs: Any) -> object:
        job = original(*args, **kwargs)
        with _warning_on_failure(job):
            if job_values.has_a_hooked_root(vars(job)):
                from . import old_formats

                old_formats.restore(job.__dict__)
        return job

    patches.wrap(toolkit, "load_job", load_job)


def patch_cleaner(cleaner: Any, patches: Patches) -> None:
    """Keep the cleaner from taking our folder in `work/` for an unused job."""

    def search_for_unused(original: Function, *args: Any, **kwargs: Any) -> set[str]:
        ours = os.path.join(work_folder(), OUR_FOLDER)
        return {path for path in original(*args, **kwargs) if os.path.abspath(path) != ours}

    if hasattr(cleaner, "search_for_unused"):
        patches.wrap(cleaner, "search_for_unused", search_for_unused)
