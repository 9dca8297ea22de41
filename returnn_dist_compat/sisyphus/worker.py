"""In a Sisyphus worker: while a task runs, the RETURNN that it starts gets the fixes."""

import os
from pathlib import Path
from typing import Any

from .. import __version__
from ..hooking import record, settings
from ..hooking.patching import Function, Patches, failing_open
from ..hooking.registry import FIXES, Scope
from ..hooking.report import say
from . import job_values
from .banner import Banner
from .files import Job, path_of, read_text, sisyphus_settings


def patch(module: Any, patches: Patches) -> None:
    """Wrap the run of each task."""
    patches.wrap(module.Task, "run", _run)


def _run(original: Function, task: Any, *args: Any, **kwargs: Any) -> object:
    """Run a task, with the job's commands watched if the job is hooked."""
    job = task._job
    # Only now has the worker taken on the job's own environment.
    is_off = settings.is_off() or job_values.is_left_out(job)
    if record.is_worker() and is_off:
        record.switch_off(FIXES)
    elif record.is_worker():
        record.switch_off(record.skipped_fixes())
    with Patches() as meanwhile:
        is_hooked = False
        with failing_open("cannot hook this job, which runs as it would without this package"):
            if job_values.runs_returnn(job):
                _take_over_old_formats(job)
                if not is_off:
                    is_hooked = _hook(job, meanwhile)
        if record.is_worker() and not is_off:
            _announce(task, is_hooked)
        return original(task, *args, **kwargs)


def _take_over_old_formats(job: Job) -> None:
    """Undo what releases before 0.4.0 have left in a job. Other jobs import nothing for this."""
    script = Path(os.path.abspath(job._sis_path(sisyphus_settings().JOB_WORK_DIR)), "rnn.sh")
    if job_values.has_a_hooked_root(vars(job)) or "dist_compat/" in read_text(script):
        from . import old_formats

        old_formats.restore(job.__dict__)
        old_formats.restore_script(script, path_of(getattr(job, "returnn_root", None)))


def _hook(job: Job, patches: Patches) -> bool:
    """Watch the commands that the job starts. Say whether it is hooked."""
    if not record.is_on("sisyphus_jobs"):
        return False
    from . import watching

    watching.watch(job, job_values.root_to_hook(job), patches)
    return True


def _announce(task: Any, is_hooked: bool) -> None:
    """Write the line by which `jobs` and `explain` know what this attempt had."""
    names = [name for name, fix in FIXES.items() if fix.scope is not Scope.ALL]
    fixes_off = [name for name in names if not record.is_on(name)]
    say(Banner(__version__, is_hooked, bool(getattr(task, "_resume", None)), fixes_off).line())
