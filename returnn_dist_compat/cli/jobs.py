"""`jobs`: the RETURNN jobs of a Sisyphus setup that have failed or are stuck, and its distributed trainings."""

from __future__ import annotations

import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import Any, Dict, Iterator

from ..rescue import job_folder
from ..rescue.job_folder import JobReport, State
from .wording import IMPORT, counted, cure

Entry = Dict[str, Any]  # one job, as `--json` prints it
_UNKNOWN = "another error"
_STOPS = {
    State.ERROR: "failed",
    State.RETRY_ERROR: "stuck in retry_error",
    State.NOT_RESUMABLE: "stuck in a task that cannot resume",
    State.INTERRUPTED: "interrupted, and stuck unless its task can resume,",
}


def run(work_dir: str, as_json: bool) -> int:
    if not is_folder(work_dir):
        return 2
    top = job_folder.work_folder(work_dir)
    entries = [describe(report) for report in reports(top)]
    if as_json:
        print(json.dumps({"work_dir": str(top), "jobs": entries}, indent=2))
        return 0

    groups: dict[str | None, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(entry["cause"], []).append(entry)
    others = groups.pop(None, [])
    if groups:
        stopped, curable = len(entries) - len(others), sum(entry["curable"] for entry in entries)
        print(f"{counted(stopped, 'RETURNN job')} failed or stuck; `returnn-dist-compat resume` can restart {curable}.")
        for cause, group in sorted(groups.items(), key=lambda item: -len(item[1])):
            print(f"\n{counted(len(group), 'job')}: {cause}", *map(_lines, group), sep="\n")
        print("\nOther distributed trainings:" if others else "")
    for entry in others:
        print(_lines(entry))
    print(f"{counted(sum(entry['distributed'] for entry in entries), 'distributed training')} in {top}")
    return 0


def is_folder(path: str) -> bool:
    if not os.path.isdir(path):
        print(f"{path} is no folder. Run this in a Sisyphus setup, or name its work folder.", file=sys.stderr)
    return os.path.isdir(path)


def reports(top: Path) -> Iterator[JobReport]:
    """Shows its progress on a terminal."""
    shows_progress, next_update = sys.stderr.isatty(), 0.0
    jobs = job_folder.find_jobs(top, lambda folder: print(f"cannot read {folder}", file=sys.stderr))
    try:
        for count, (job, files) in enumerate(jobs, 1):
            if shows_progress and time.monotonic() > next_update:
                next_update = time.monotonic() + 0.1
                print(f"\r{counted(count, 'job')} read", end="", file=sys.stderr, flush=True)
            report = job_folder.examine(job, files)
            if report:
                yield report
    finally:
        if shows_progress:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)


def describe(report: JobReport) -> Entry:
    task = report.worst
    error = task.cause.error if task and task.cause else None
    return dict(
        path=str(report.path),
        alias=report.alias,
        state=report.state.value,
        distributed=report.is_distributed,
        hooked=report.is_hooked,
        cause=task and (error.cause if error and (task.is_curable or not error.fix) else _UNKNOWN),
        fix=error.fix if error and report.is_curable else None,
        curable=report.is_curable,
        log=str(task.log) if task and task.log else None,
        next=_next_step(report),
    )


def _next_step(report: JobReport) -> str:
    task = report.worst
    if task is None:
        needs_nothing = report.state is State.FINISHED or report.is_hooked
        return "nothing" if needs_nothing else f"{IMPORT}, and restart the manager"
    if task.is_curable:
        command = f"returnn-dist-compat resume {shlex.quote(str(report.path))}"
        step = f"run `{command}`, and restart the manager. Do not clear the job"
        return step if report.is_hooked else f"{IMPORT}, {step}"
    read = f"read {task.log}" if task.log else "its task has left no log"
    error = task.cause and task.cause.error
    if error and error.fix:
        return f"{read}. It looks like {error.cause!r}, but the fix `{error.fix}` has not helped, or does not apply"
    return f"{read}. {cure(error)}" if error else read


def _lines(entry: Entry) -> str:
    state = _STOPS.get(State(entry["state"])) or str(entry["state"])
    if entry["cause"]:
        state += f" with an error that we cure: {entry['cause']}" if entry["curable"] else f" with {_UNKNOWN}"
    if entry["cause"] not in (None, _UNKNOWN) and not entry["curable"]:
        state += f": {entry['cause']}"
    name = entry["path"] + (f" ({entry['alias']})" if entry["alias"] else "")
    return f"{name}\n    {state}; {'hooked' if entry['hooked'] else 'not hooked'}\n    next: {entry['next']}"
