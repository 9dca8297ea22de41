"""What a rank passes on to the data workers that it starts."""

from __future__ import annotations

import multiprocessing
import os
from typing import NamedTuple

_VARIABLE = "_RETURNN_DIST_COMPAT_PLACE"
RETURNNS_OWN = "_RETURNN_TORCH_DISTRIBUTED_INIT_INFO"  # from 1.20250221, RETURNN passes the same on by itself


class Parent(NamedTuple):
    rank: int
    size: int


def is_child_process() -> bool:
    # `_inheriting` is set while a spawned child unpickles its arguments, such as a dataset.
    return bool(multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False))


def pass_on(parent: Parent) -> None:
    os.environ[_VARIABLE] = f"{parent.rank} {parent.size} {_launcher_identity()}"


def parent_rank() -> Parent | None:
    """The rank that this process works for, if it is a data worker."""
    words = os.environ.get(_VARIABLE, "").split(" ", 2)
    if is_child_process() and words[2:] == [_launcher_identity()]:
        return Parent(int(words[0]), int(words[1]))
    return None


def _launcher_identity() -> str:
    """A child that sets these anew is a rank of its own."""
    return f"{os.environ.get('RANK')}@{os.environ.get('MASTER_PORT')}"
