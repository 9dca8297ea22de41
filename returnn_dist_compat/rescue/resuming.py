"""Make a stopped task runnable again. Files are renamed, and none is deleted.

Sisyphus takes a task that has neither a marker nor a log for one that has never run, and submits it whether or not it
has a resume method. The marker goes last, so an interrupted round is found again, and completed.
"""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..sisyphus.files import replace_file
from . import job_folder
from .job_folder import Task

_NO_REQUIREMENTS = ("engine_info", "engine_name", "completed_fraction")


def files_to_move(job: Path, task: Task) -> list[str]:
    """The marker is last."""
    names = job_folder.files_of_task(job_folder.listing(job), task.name, task.number)
    return sorted(names, key=lambda name: name.startswith("error."))


def make_runnable(job: Path, task: Task) -> None:
    marker = job / f"error.{task.name}.{task.number}"
    if not marker.exists():  # it holds the manager off until we are done
        marker.touch()
    prefix = job_folder.resume_round(job_folder.listing(job), task.name, task.number)
    _forget_submissions(job, task, prefix)
    for name in files_to_move(job, task):
        os.rename(job / name, _unused(job / f"{prefix}{name}"))


def _forget_submissions(job: Path, task: Task, prefix: str) -> None:
    """Sisyphus counts them towards `retry_error`. It also compares the first with the last, to carry on with
    requirements that it has raised, so those two stay where they differ."""
    history = job / f"submit_log.{task.name}"
    if not history.is_file():
        return
    submissions = job_folder.read_submissions(job, task.name)
    own = [{key: it[key] for key in it if key not in _NO_REQUIREMENTS} for ids, it in submissions if task.number in ids]
    kept = [(others, it) for ids, it in submissions if (others := [n for n in ids if n != task.number])]
    if own and own[0] != own[-1]:
        # `completed_fraction=-1` keeps these entries out of Sisyphus's retry count. Sisyphus of 2023 records no
        # progress, and would take that key for a change in the recipe.
        progress = {"completed_fraction": -1} if any("completed_fraction" in it for _, it in submissions) else {}
        kept += [([task.number], {**it, **progress}) for it in (own[0], own[-1])]
    aside = job / f"{prefix}{history.name}"
    if not kept:
        os.rename(history, _unused(aside))
    elif kept != submissions:
        status = history.stat()
        shutil.copy2(history, _unused(aside))
        replace_file(history, "".join(f"{it!r}\n" for it in kept).encode())
        os.utime(history, (status.st_atime, status.st_mtime + 0.001))  # a later time would mean a new submission


def _unused(path: Path) -> Path:
    while os.path.lexists(path):
        path = path.with_name(f"{path.name}~")
    return path
