"""Make a stopped job runnable again. Files are renamed, and none is deleted.

Sisyphus takes a task that has neither a marker nor a log for one that has never run, and submits it
whether or not it has a resume method. All steps are first written down as a plan, and each can be
repeated. The markers go last, so they hold the manager off until a plan is complete.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple, Sequence

from ..sisyphus.files import replace_file
from .job_folder import PLAN, JobReport, marker_stamp
from .submissions import read_submissions, without_tries
from .tasks import ASIDE
from .verdicts import needs_a_clean_start

# A clean start leaves what Sisyphus sets up anyway, a user's `hold`, and our folder of format 1.
_STAYS = ("job.save", "info", "input", "engine", "hold", "dist_compat")


class Plan(NamedTuple):
    """All that `resume` does in one job's folder."""

    prefix: str  # of the names of this round
    names: Sequence[str]  # what is moved aside, before the markers
    markers: Sequence[str]
    folders: Sequence[str]  # to make anew
    histories: Mapping[str, str]  # the new text of a `submit_log` that is among the names


@contextlib.contextmanager
def locked(job: Path) -> Iterator[None]:
    """Keep two calls of `resume` apart in one job, on a file system that has locks."""
    import fcntl

    with open(job / "job.save", "rb+") as file:  # NFS locks only a file that is open for writing
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def plan_for(report: JobReport) -> Plan:
    """Return the plan that an earlier call has left half done, or else a new one."""
    job = report.path
    if report.is_half_resumed:
        return Plan(*json.loads((job / PLAN).read_bytes())[: len(Plan._fields)])
    files = set(os.listdir(job))
    markers = [task.file("error") for task in report.stopped]
    prefix = _next_prefix(files)
    if needs_a_clean_start(report):
        to_move = files.difference(_STAYS, markers)
        names = [it for it in to_move if not it.startswith((".", ASIDE))]
        outputs = [f"output/{folder}" for folder in report.saved.output_folders]
        return Plan(prefix, sorted(names), markers, ["work", "output", *outputs], {})

    moved: set[str] = set()
    numbers: dict[str, list[int]] = {}
    for task in report.stopped:
        moved.update(task.files)
        numbers.setdefault(task.name, []).append(task.number)
    histories = {}
    for name, own in numbers.items():
        history = f"submit_log.{name}"
        if history in files:
            moved.add(history)
            if kept := without_tries(read_submissions(job, name), own):
                histories[history] = "".join(f"{tuple(entry)!r}\n" for entry in kept)
    return Plan(prefix, sorted(moved - set(markers)), markers, [], histories)


def _next_prefix(files: set[str]) -> str:
    """Return the first "before_resume.N." that no file has."""
    count = 1
    while any(file.startswith(f"{ASIDE}.{count}.") for file in files):
        count += 1
    return f"{ASIDE}.{count}."


def carry_out(job: Path, plan: Plan) -> None:
    """Do each step of a plan that is not done yet."""
    for marker in plan.markers:  # a plan names only tasks that have ended for certain
        if not os.path.lexists(job / marker) and not os.path.lexists(job / (plan.prefix + marker)):
            (job / marker).touch()
    replace_file(job / PLAN, json.dumps([*plan, marker_stamp(job / plan.markers[-1])]).encode())
    for name in plan.names:
        _move_aside(job, plan.prefix, name)
    for name, text in plan.histories.items():
        before = (job / (plan.prefix + name)).stat()
        replace_file(job / name, text.encode(), before.st_mode)
        os.utime(job / name, (before.st_atime, before.st_mtime))  # a later time means a submission
    for folder in plan.folders:
        (job / folder).mkdir(parents=True, exist_ok=True)
    for marker in plan.markers:
        _move_aside(job, plan.prefix, marker)
    (job / PLAN).unlink()


def _move_aside(job: Path, prefix: str, name: str) -> None:
    if os.path.lexists(job / name) and not os.path.lexists(job / (prefix + name)):
        os.rename(job / name, job / (prefix + name))
