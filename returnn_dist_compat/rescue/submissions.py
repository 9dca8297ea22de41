"""A task's `submit_log` and `usage` files, which Sisyphus writes as Python literals."""

from __future__ import annotations

import ast
import contextlib
from pathlib import Path
from typing import Any, Collection, NamedTuple

from ..sisyphus.files import read_text

_LONGEST_LITERAL = 1_000_000  # characters; parsing takes a hundred times the memory of the text
_NO_REQUIREMENTS = ("engine_info", "engine_name", "completed_fraction")


class Submission(NamedTuple):
    """One line of a `submit_log`."""

    numbers: list[int]  # of the tasks of an array
    entry: dict[str, Any]  # the requirements, and the progress by then


def read_submissions(job: Path, task: str) -> list[Submission]:
    """Return a task's submissions. A damaged line is left out."""
    submissions = []
    for line in read_text(job / f"submit_log.{task}").splitlines():
        value = _literal(line)
        if isinstance(value, tuple) and list(map(type, value)) == [list, dict]:
            submissions.append(Submission(*value))
    return submissions


def is_real(entry: dict[str, Any]) -> bool:
    """Say whether an entry went to the queue. Those that `without_tries` keeps have not."""
    return entry.get("completed_fraction") != -1


def read_usage(path: Path) -> dict[str, Any]:
    """Return what a worker has last noted of itself, or nothing."""
    value = _literal(read_text(path))
    return value if isinstance(value, dict) else {}


def without_tries(submissions: list[Submission], numbers: Collection[int]) -> list[Submission]:
    """Return the history in which these tasks have no tries that count towards `retry_error`.

    Sisyphus compares the first submission with the last, to carry on with requirements that it has
    raised. So those two stay where they differ.
    """
    freed = set(numbers)
    kept = []
    requirements: dict[int, list[dict[str, Any]]] = {}
    for submitted, entry in submissions:
        if others := sorted(set(submitted) - freed):
            kept.append(Submission(others, entry))
        for number in freed.intersection(submitted):
            requirements.setdefault(number, []).append(_requirements(entry))
    # A progress of -1 keeps an entry out of Sisyphus's count. Sisyphus of 2023 records no progress,
    # and would take the key for a change in the recipe.
    has_progress = any("completed_fraction" in entry for _, entry in submissions)
    not_counted = {"completed_fraction": -1} if has_progress else {}
    for number, own in sorted(requirements.items()):
        if own[0] != own[-1]:
            kept += [Submission([number], {**entry, **not_counted}) for entry in (own[0], own[-1])]
    return kept


def _requirements(entry: dict[str, Any]) -> dict[str, Any]:
    """Return what a submission has asked of the queue, such as memory and time."""
    return {key: value for key, value in entry.items() if key not in _NO_REQUIREMENTS}


def _literal(text: str) -> object:
    """Return the value of a Python literal, or None if the text is none."""
    if len(text) < _LONGEST_LITERAL:
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            return ast.literal_eval(text)
    return None
