"""`explain`: what has ended a job, and the way out."""

from __future__ import annotations

import sys
from pathlib import Path

from ..rescue import advice, job_folder, logs
from ..rescue.logs import Reading
from ..rescue.pickles import read_saved_job
from ..rescue.tasks import State
from . import Status, hanging


def run(path: str) -> Status:
    """Explain a log, or the log of a job's task that has stopped."""
    given = job_folder.named_by(path)
    try:
        if path == "-":
            return _print(logs.read_log(sys.stdin.buffer), None)
        if job_folder.is_job(given):
            return _explain_job(given)
        return _explain_log(given)
    except BrokenPipeError:
        raise
    except OSError as error:
        hint = "Name a job's log, such as log.run.1, or a job's folder or alias."
        print(f"Cannot read {path}: {error.strerror}. {hint}", file=sys.stderr)
        return Status.BAD_INPUT


def _explain_job(job: Path) -> Status:
    """Explain the log of the task that has most likely stopped the job."""
    report = job_folder.examine(job)
    if report.state is State.FINISHED:
        print("The job has finished.")
        return Status.NO
    halted = [task for task in report.tasks if task.has_ended or task.state.is_stopped]
    halted = halted or [task for task in report.tasks if task.reading.cause] or report.silent
    if not halted:
        print("No log of the job shows that a task has stopped.")
        return Status.NO
    task = min(halted, key=lambda task: (task.was_cut_off, not task.state.is_stopped))
    if not task.has_ended:
        print("The task may be running, or in the queue again. Its log so far:")
    if task.log is None:
        print(f"The task {task.name} has stopped, and has left no log.")
        return Status.NO
    print(f"log:   {task.log}")
    return _explain_log(task.log)


def _explain_log(log: Path) -> Status:
    """Explain one log. The `job.save` beside it tells the release, if the log does not."""
    with open(log, "rb") as file:
        reading = logs.read_log(file)
    needs_job_save = reading.banner is None and job_folder.is_job(log.parent)
    return _print(reading, read_saved_job(log.parent).release if needs_job_save else None)


def _visible(line: str) -> str:
    """Return what a terminal would show of a line that a progress bar has rewritten."""
    return line.strip().rpartition("\r")[2][:2000]


def _print(reading: Reading, saved_release: str | None) -> Status:
    cause = reading.cause
    if cause:
        print(f"line {cause.line_number}: {_visible(cause.line)}")
        for line in cause.lines_of_ranks:
            if line != cause.line:
                print(f"beside: {_visible(line)}")
    if cause is None or cause.error is None:
        print(
            "cause: It is not among the errors that this package knows. The last attempt ends with:"
        )
        for line in reading.last_lines:
            print(f"    {line}")
        return Status.NO
    print(hanging("cause: ", cause.error.name))
    print(hanging("cure:  ", advice.advice(reading, saved_release)))
    return Status.OK
