"""`jobs`: the jobs of a setup that have failed or are stuck, and its distributed trainings."""

from __future__ import annotations

import functools
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Iterator, NamedTuple

from ..hooking.report import counted, shortened
from ..rescue import job_folder, setups, verdicts
from ..rescue.job_folder import JobReport
from ..rescue.tasks import State
from ..rescue.verdicts import Outlook, Verdict
from ..sisyphus.files import read_info
from . import Status

_UNKNOWN = "another error"
_HALF_RESUMED = "a `resume` was cut short"
_STATES = {
    State.ERROR: "failed",
    State.RETRY_ERROR: "stuck in retry_error",
    State.NOT_RESUMABLE: "stuck in a task that cannot resume",
    State.INTERRUPTED: "interrupted, and stuck unless its task can resume,",
    State.RESUMABLE: "interrupted, and can resume",
    State.HOLD: "on hold",
    State.UNKNOWN: "in a state that only the manager can tell",
}
_ERASE_THE_LINE = "\x1b[K"


class Entry(NamedTuple):
    """One job, as `--json` prints it."""

    path: str
    alias: str | None
    state: str
    distributed: bool
    hooked: bool
    next: str
    cause: str | None = None
    fix: str | None = None
    curable: bool = False
    transient: bool = False
    node: str | None = None
    log: str | None = None


def run(work_dir: str, as_json: bool) -> Status:
    """List the jobs under a folder."""
    if not is_folder(work_dir):
        return Status.BAD_INPUT
    top = job_folder.folder_to_search(work_dir)
    count = 0
    entries = []
    silent = set()  # the paths of the jobs that may be dead, or in the queue again
    others = []  # the paths of stopped jobs that run no RETURNN, and show no known error
    for report in reports(top):
        count += 1
        if report.is_listed:
            entries.append(describe(report, top))
            if report.silent and not report.stopped:
                silent.add(str(report.path))
        elif report.stopped:
            others.append(str(report.path))
    if as_json:
        listed = [entry._asdict() for entry in entries]
        summary = {"work_dir": str(top), "looked_at": count, "other_failed": others}
        print(json.dumps({**summary, "jobs": listed}, indent=2))
    else:
        _print(entries, silent, others, count, top)
    return Status.OK


def is_folder(path: str) -> bool:
    """Say whether the path is a folder, and tell the user if not."""
    if os.path.isdir(path):
        return True
    hint = "Run this in a Sisyphus setup, or name its work folder."
    print(f"{path} is no folder. {hint}", file=sys.stderr)
    return False


def reports(top: Path) -> Iterator[JobReport]:
    """Examine each job under a folder, and show the progress on a terminal."""
    cannot_read = functools.partial(print, "cannot read", file=sys.stderr)
    shows_progress = sys.stderr.isatty()
    for count, job in enumerate(job_folder.find_jobs(top, cannot_read), 1):
        if shows_progress and count % 100 == 1:
            print(f"{counted(count, 'job')} read", end="\r", file=sys.stderr, flush=True)
        try:
            report = job_folder.examine(job)
        except (OSError, TypeError, ValueError):  # the job is gone, or has a foreign file
            cannot_read(job)
        else:
            yield report
    if shows_progress:
        print(_ERASE_THE_LINE, end="", file=sys.stderr, flush=True)


def describe(report: JobReport, top: Path) -> Entry:
    """Put what rescue/ has found out about a job into words."""
    entry = Entry(
        path=str(report.path),
        alias=min(read_info(report.path, "ALIAS"), default=None),
        state=report.state.value,
        distributed=report.is_distributed,
        hooked=bool(report.saved.package),
        next="",
    )
    if not report.stopped:
        return entry._replace(next=_step_without_a_failure(report))
    verdict = verdicts.judge(report, top)
    is_curable = verdict.outlook is Outlook.CURABLE
    if verdict.error and is_curable:
        entry = entry._replace(fix=verdict.error.fix)
    if verdict.task.log:
        entry = entry._replace(log=str(verdict.task.log))
    return entry._replace(
        next=_step_after(verdict, report),
        cause=_name_of_the_cause(verdict, report),
        curable=is_curable,
        transient=verdict.outlook is Outlook.TRANSIENT,
        node=verdict.task.reading.node,
    )


def _name_of_the_cause(verdict: Verdict, report: JobReport) -> str:
    if verdict.error:
        return verdict.error.name
    if report.is_half_resumed:
        return _HALF_RESUMED
    return _UNKNOWN


def _step_without_a_failure(report: JobReport) -> str:
    """Return the next step for a job that has no stopped task."""
    if report.state is State.FINISHED:
        return "nothing"
    if report.silent:
        ask = "start the manager, which asks the queue, and submits a task again if it can resume."
        stuck = f"For a job that it calls stuck: {verdicts.how_to_declare_dead(report.silent)}"
        cause = report.silent[0].reading.cause
        last_words = f" Its log ends with: {cause.error.name}." if cause and cause.error else ""
        return f"{ask} {stuck} Then run `jobs` again.{last_words}"
    if not report.saved.package and not report.saved.own_variables and report.saved.has_root:
        return setups.steps_for(report.path, "restart the manager")
    if any(task.state is State.RESUMABLE for task in report.tasks):
        return "start the manager if it is not running. It submits the job again"
    return "nothing"


def _step_after(verdict: Verdict, report: JobReport) -> str:
    """Return the next step for a job that has a stopped task."""
    command = f"returnn-dist-compat resume {shlex.quote(str(report.path))}"
    if verdict.outlook is Outlook.CURABLE:
        steps = setups.steps_for(report.path, f"run `{command}`", "restart the manager")
        return f"{steps}. Do not clear the job"
    if verdict.task.log is None:
        return f"its task has left no log. To run it again, remove {verdict.task.file('error')}."
    step = f"read {verdict.task.log}. {verdict.advice}"
    if verdict.outlook is Outlook.TRANSIENT:
        return f"{step} `{command} --transient` lets the manager do that."
    return step


def _print(
    entries: list[Entry], silent: set[str], others: list[str], count: int, top: Path
) -> None:
    """Print the count, the failed jobs by cause, and then the jobs that have not failed."""
    failed = [entry for entry in entries if entry.cause]
    print(_headline(failed, len(silent), len(others), count))
    by_cause: dict[str | None, list[Entry]] = {}
    for entry in failed:
        by_cause.setdefault(entry.cause, []).append(entry)
    for cause, group in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        _print_group(f"{counted(len(group), 'job')}: {cause}", group)
    if others:
        print(f"\n{counted(len(others), 'job')} with no RETURNN, and no error that we know:")
        print(shortened(others, "\n", most=20))
    _print_group(
        "Silent for a while, with no end in the log:", [it for it in entries if it.path in silent]
    )
    rest = [entry for entry in entries if not entry.cause and entry.path not in silent]
    interrupted = [entry for entry in rest if entry.state == State.RESUMABLE.value]
    _print_group("Interrupted, for the manager to submit again:", interrupted)
    rest = [entry for entry in rest if entry.state != State.RESUMABLE.value]
    _print_group(
        "With a task that was interrupted:", [entry for entry in rest if not entry.distributed]
    )
    is_all = len(rest) == len(entries)
    heading = "Distributed trainings:" if is_all else "Other distributed trainings:"
    _print_group(heading, [entry for entry in rest if entry.distributed])
    trainings = counted(sum(entry.distributed for entry in entries), "distributed training")
    print(f"\n{trainings} in {top}")


def _headline(failed: list[Entry], silent: int, others: int, count: int) -> str:
    looked_at = f"Looked at {counted(count, 'job')}"
    unsure = f" For {counted(silent, 'job')}, we cannot tell." if silent else ""
    if not failed and not others:
        return f"{looked_at}: none {'is known to have' if silent else 'has'} failed.{unsure}"
    curable = sum(entry.curable for entry in failed)
    stopped = f"{counted(len(failed) + others, 'job')} failed or stuck"
    return f"{looked_at}: {stopped}; `returnn-dist-compat resume` can restart {curable}.{unsure}"


def _print_group(heading: str, entries: list[Entry]) -> None:
    if entries:
        print(f"\n{heading}")
    for entry in entries:
        hooked = "hooked" if entry.hooked else "not hooked"
        print(f"{entry.path} ({entry.alias})" if entry.alias else entry.path)
        print(f"    {_state_in_words(entry)}; {hooked}")
        print(f"    next: {entry.next}")


def _state_in_words(entry: Entry) -> str:
    state = _STATES.get(State(entry.state), entry.state)
    if entry.cause is None:
        return state
    if entry.state in (State.UNKNOWN.value, State.HOLD.value):
        state += "; a task has stopped"
    if entry.curable:
        return f"{state} with an error that we cure: {entry.cause}"
    state += " with a passing fault" if entry.transient else f" with {_UNKNOWN}"
    if entry.cause != _UNKNOWN:
        state += f": {entry.cause}"
    if entry.node:
        state += f", on {entry.node}"
    return state
