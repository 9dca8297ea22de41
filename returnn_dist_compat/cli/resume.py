"""`resume`: make the jobs that failed with an error that we cure runnable again."""

from __future__ import annotations

import os
import sys
from typing import Sequence

from ..rescue import job_folder, resuming
from ..rescue.job_folder import JobReport
from . import jobs
from .wording import IMPORT, counted


def run(paths: Sequence[str], dry_run: bool) -> int:
    if not all([jobs.is_folder(path) for path in paths]):
        return 2
    found = {os.path.realpath(it.path): it for path in paths for it in jobs.reports(job_folder.work_folder(path))}
    resumed, left, faults = 0, 0, 0
    for report in (report for report in found.values() if report.stopped):
        entry = jobs.describe(report)
        if not report.is_curable or report.has_running_task:
            why = "another of its tasks is waiting or running"
            if not report.is_curable:
                why = f"{entry['cause']}: {entry['next']}"
            print(f"left alone {report.path}\n    {why}")
            left += 1
            continue
        try:
            moved = _resume(report, dry_run)
        except OSError as error:
            print(f"cannot resume {report.path}: {error}. Run this again once that is mended.", file=sys.stderr)
            faults += 1
            continue
        verb, action = ("would resume", "would move") if dry_run else ("resumed", "moved")
        print(f"{verb} {report.path}\n    {entry['cause']}; {action} aside as {job_folder.ASIDE}.*: {', '.join(moved)}")
        resumed += 1

    if dry_run:
        print(f"{counted(resumed, 'job')} would be runnable again, and {left} left alone. Nothing was changed.")
    else:
        print(f"{counted(resumed, 'job')} runnable again, and {left} left alone.")
    if resumed and not dry_run:
        print(f"Next: {IMPORT}, and restart the manager.")
    return int(bool(faults))


def _resume(report: JobReport, dry_run: bool) -> list[str]:
    """Returns the files that move."""
    names = [name for task in report.stopped for name in resuming.files_to_move(report.path, task)]
    histories = sorted({f"submit_log.{task.name}" for task in report.stopped} & set(os.listdir(report.path)))
    if not dry_run:
        for task in report.stopped:
            resuming.make_runnable(report.path, task)
    return names + histories
