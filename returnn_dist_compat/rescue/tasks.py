"""The state of a job's tasks, from their files, by Sisyphus's default names and limits.

Sisyphus also asks the queue, which we cannot see. So a task has ended only where its files prove
that. For any other task that has started, the state is unknown.
"""

from __future__ import annotations

import enum
import os
import re
import socket
import time
from pathlib import Path
from typing import Callable, Collection, NamedTuple, Sequence

from . import logs
from .errors import Kind
from .logs import Reading
from .submissions import is_real, read_submissions, read_usage

ASIDE = "before_resume"  # `resume` renames FILE to before_resume.N.FILE
_MOST_SUBMISSIONS = 3  # Sisyphus's MAX_SUBMIT_RETRIES
_HEARTBEAT = 100  # seconds after its last sign of life for which Sisyphus takes a task to run
_LAST_WORDS = 5  # seconds after its marker in which a worker may still write
# On several nodes there is a log for each.
_TASK_FILE = re.compile(r"(?:error|log|usage)\.(\w{1,255})\.(\d{1,9})(?:\.\d{1,9})?")
_EARLIER_LOG = re.compile(ASIDE + r"\.\d{1,9}\.log\.(\w{1,255})\.(\d{1,9})(?:\.\d{1,9})?")


class State(enum.Enum):
    """The state of a task or a job. The values are those of `jobs --json`."""

    FINISHED = "finished"
    ACTIVE = "waiting or running"  # Sisyphus says "waiting", "runnable", "queue" or "running"
    HOLD = "hold"
    RESUMABLE = "interrupted_resumable"  # the manager submits it again by itself
    ERROR = "error"
    RETRY_ERROR = "retry_error"
    NOT_RESUMABLE = "interrupted_not_resumable"
    INTERRUPTED = "interrupted"  # one of the two above, as we cannot tell whether it can resume
    UNKNOWN = "unknown"  # only the queue can tell

    @property
    def is_stopped(self) -> bool:
        """Whether the job may get no further without the user."""
        return self in (State.ERROR, State.RETRY_ERROR, State.NOT_RESUMABLE, State.INTERRUPTED)


class Task(NamedTuple):
    """One task of a job that was submitted or has started, and has not finished."""

    name: str
    number: int
    files: Sequence[str]  # its marker, logs and usage file
    state: State = State.ACTIVE
    log: Path | None = None  # the one that holds the cause, else any
    reading: Reading = Reading()
    can_resume: bool | None = None  # None where we cannot tell
    has_ended: bool = False  # for certain: it neither runs, nor waits in the queue
    is_recent: bool = False  # whether its files have changed within Sisyphus's heartbeat
    earlier_errors: Collection[str] = ()  # the names of those for which `resume` has freed it

    def file(self, kind: str) -> str:
        """Return the name of its "error", "log" or "usage" file."""
        return f"{kind}.{self.name}.{self.number}"

    @property
    def was_cut_off(self) -> bool:
        """Whether it has stopped with no failure of its own, as at a time limit."""
        cause = self.reading.cause
        if not self.reading.facts.isdisjoint(logs.HAS_FAILED):
            return False
        return cause is None or cause.kind in (Kind.TIME_LIMIT, Kind.PREEMPTED, Kind.CANCELLED)


def unfinished_tasks(
    job: Path, files: Collection[str], can_resume: Callable[[str], bool | None]
) -> list[Task]:
    """Examine each unfinished task. `can_resume` says what the recipe has for a task's name."""
    own_files: dict[tuple[str, int], list[str]] = {}
    progress: dict[tuple[str, int], list[float]] = {}  # at each submission
    earlier_logs: dict[tuple[str, int], list[Path]] = {}
    for file in sorted(files):
        kind, _, name = file.partition(".")
        if kind == "submit_log":
            for numbers, entry in read_submissions(job, name):
                for number in numbers if is_real(entry) else ():
                    fraction = entry.get("completed_fraction") or 0
                    progress.setdefault((name, number), []).append(fraction)
        elif found := _TASK_FILE.fullmatch(file):
            own_files.setdefault((found[1], int(found[2])), []).append(file)
        elif found := _EARLIER_LOG.fullmatch(file):
            earlier_logs.setdefault((found[1], int(found[2])), []).append(job / file)

    known = [Task(*key, own_files.get(key, [])) for key in sorted({*own_files, *progress})]
    open_names = {task.name for task in known if task.file("finished") not in files}
    tasks = []
    for task in known:
        # While an array is unfinished, Sisyphus also counts the marker of a task that has finished.
        counts_anyway = task.file("error") in files and task.name in open_names
        if task.file("finished") not in files or counts_anyway:
            key = task.name, task.number
            examined = _examine(job, task, progress.get(key, []), can_resume)
            tasks.append(examined._replace(earlier_errors=_errors_in(earlier_logs.get(key, []))))
    return tasks


def state_of_job(tasks: Sequence[Task]) -> State:
    """Return the state that Sisyphus derives from those of the unfinished tasks."""
    by_name: dict[str, set[State]] = {}
    for task in tasks:
        # Until the heartbeat is over, Sisyphus takes a task with no marker for running.
        is_too_early = task.is_recent and task.state not in (State.ERROR, State.ACTIVE)
        by_name.setdefault(task.name, set()).add(State.UNKNOWN if is_too_early else task.state)
    states = set(map(state_of_array, by_name.values()))
    return states.pop() if len(states) == 1 else State.UNKNOWN  # the first name counts, if any


def state_of_array(states: Collection[State]) -> State:
    """Return the state that Sisyphus puts first. An unknown one might be any that follows it."""
    interrupted = State.RESUMABLE, State.NOT_RESUMABLE, State.INTERRUPTED
    order = State.ERROR, *interrupted, State.UNKNOWN, State.ACTIVE, State.RETRY_ERROR
    return min(states, key=order.index)


def is_recent(path: Path) -> bool:
    """Say whether a file has changed within Sisyphus's heartbeat."""
    return time.time() - _time_of(path) < _HEARTBEAT


def _examine(
    job: Path, task: Task, progress: Sequence[float], can_resume: Callable[[str], bool | None]
) -> Task:
    """Read a task's files. `progress` has the job's completed fraction at each submission."""
    readings = {job / it: logs.read_end(job / it) for it in task.files if it.startswith("log.")}
    if readings:
        log = min(readings, key=lambda path: _how_little_it_says(readings[path]))
        task = task._replace(log=log, reading=readings[log])
    if not readings and task.file("error") not in task.files:
        return task
    banner = task.reading.banner
    task = task._replace(
        can_resume=banner.can_resume if banner else can_resume(task.name),
        is_recent=any(is_recent(job / file) for file in task.files),
    )
    has_worker_ended = _has_worker_ended(job, task)

    if task.file("error") in task.files:
        # On several nodes, one worker may write the marker while another goes on.
        silence = _time_of(job / task.file("error")) + _LAST_WORDS
        has_ended = has_worker_ended or _time_of(job / task.file("usage")) <= silence
        return task._replace(state=State.ERROR, has_ended=has_ended)
    last_sign = max(_time_of(job / file) for file in task.files)
    is_submitted_later = _time_of(job / f"submit_log.{task.name}") > last_sign
    if not has_worker_ended or (len(progress) > 1 and is_submitted_later):
        return task._replace(state=State.UNKNOWN)
    return task._replace(state=_state_without_marker(task, progress), has_ended=True)


def _how_little_it_says(reading: Reading) -> tuple[bool, bool, bool]:
    """Sort the logs of several nodes: a known cause first, and no cause last."""
    cause = reading.cause
    if cause is None:
        return True, True, True
    return False, cause.kind is Kind.ECHO, cause.error is None


def _has_worker_ended(job: Path, task: Task) -> bool:
    """Say whether the log, or this host's process table, proves that the last attempt is over."""
    if Kind.PREEMPTED in task.reading.scheduler_ends:  # Slurm may have put it back into the queue
        return False
    # Other ends of a step prove nothing, as the task itself may have started that step.
    is_out_of_time = Kind.TIME_LIMIT in task.reading.scheduler_ends
    if is_out_of_time or not task.reading.facts.isdisjoint([logs.HAS_ENDED, logs.WAS_CANCELLED]):
        return True
    usage = read_usage(job / task.file("usage"))
    is_on_this_host = usage.get("host") == socket.gethostname()
    return is_on_this_host and not os.path.exists(f"/proc/{usage.get('pid', '')}")


def _state_without_marker(task: Task, progress: Sequence[float]) -> State:
    """Return what Sisyphus makes of a task that has started, and is no longer in the queue."""
    if sum(fraction >= progress[-1] for fraction in progress) > _MOST_SUBMISSIONS:
        return State.RETRY_ERROR
    if task.can_resume is None:
        return State.INTERRUPTED
    return State.RESUMABLE if task.can_resume else State.NOT_RESUMABLE


def _errors_in(earlier_logs: Sequence[Path]) -> list[str]:
    """Return the names of the known errors with which these logs end."""
    causes = [logs.read_end(log).cause for log in earlier_logs]
    return [cause.error.name for cause in causes if cause and cause.error]


def _time_of(path: Path) -> float:
    """Return when a file was last changed, or 0 if there is none."""
    return os.path.getmtime(path) if os.path.exists(path) else 0
