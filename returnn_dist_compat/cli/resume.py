"""`resume`: reset the failed jobs that a fix covers, and keep their checkpoints."""

from __future__ import annotations

import contextlib
import os
import sys
from pathlib import Path
from typing import Sequence

from ..hooking.report import counted, shortened
from ..rescue import job_folder, resuming, setups
from ..rescue.tasks import ASIDE
from . import Status, jobs


def run(paths: Sequence[str], dry_run: bool, transient: bool) -> Status:
    """Reset the curable jobs under these paths, and with `transient` those of a passing fault."""
    if not all([jobs.is_folder(path) for path in paths]):
        return Status.BAD_INPUT
    resumed = []
    left = 0
    status = Status.OK
    for job, top in _stopped_jobs(paths):
        try:
            if _resume(job, top, dry_run, transient):
                resumed.append(job)
            else:
                left += 1
        except BrokenPipeError:
            raise
        except OSError as error:
            step = "Run this again once that is mended."
            print(f"cannot resume {job}: {error}. {step}", file=sys.stderr)
            status = Status.NO

    count = counted(len(resumed), "job")
    if dry_run:
        print(f"{count} would be runnable again, and {left} left alone. Nothing was changed.")
        return status
    print(f"{count} runnable again, and {left} left alone.")
    if resumed:
        print(f"Next: {setups.steps_for(resumed[0], 'restart the manager')}.")
        print("It runs these jobs if their hashes are still in its graph.")
    return status


def _stopped_jobs(paths: Sequence[str]) -> list[tuple[Path, Path]]:
    """Return each job once, with the folder under which it was found."""
    found = {}
    for top in map(job_folder.folder_to_search, paths):
        for report in jobs.reports(top):
            if report.is_listed and report.stopped:
                found[os.path.realpath(report.path)] = report.path, top
    return list(found.values())


def _resume(job: Path, top: Path, dry_run: bool, transient: bool) -> bool:
    """Judge a job as it is now, and reset it if that is safe. Say whether it is runnable again."""
    is_writable = os.access(job / "job.save", os.W_OK)  # a colleague's job is still reported
    with resuming.locked(job) if is_writable and not dry_run else contextlib.nullcontext():
        report = job_folder.examine(job)
        if not report.stopped:
            print(f"left alone {job}\n    it is no longer stopped")
            return False
        entry = jobs.describe(report, top)
        if not (entry.curable or (transient and entry.transient)):
            print(f"left alone {job}\n    {entry.cause}: {entry.next}")
            return False
        plan = resuming.plan_for(report)
        if not dry_run:
            resuming.carry_out(job, plan)

    title = f"{job}, which is a link to {os.path.realpath(job)}" if job.is_symlink() else job
    files = f"aside as {ASIDE}.*: {shortened([*plan.names, *plan.markers], ', ', most=12)}"
    if dry_run:
        print(f"would resume {title}\n    {entry.cause}; would move {files}")
    else:
        print(f"resumed {title}\n    {entry.cause}; moved {files}")
    return True
