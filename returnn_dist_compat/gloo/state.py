"""One record for each process group that we have to do with."""

from __future__ import annotations

import atexit
import dataclasses
import enum
import time
import weakref
from datetime import timedelta

from .ordering import Outstanding


class Role(enum.Enum):
    """What gloo is to a group. That decides which of its collectives we step into."""

    LEFT_ALONE = enum.auto()
    ASKED_FOR = enum.auto()  # beside NCCL, as on stock: we step in only where gloo is wrong, or refuses
    ADDED = enum.auto()  # beside NCCL, by us: CPU tensors get NCCL's results
    IN_PLACE_OF_NCCL = enum.auto()  # all tensors get NCCL's results


@dataclasses.dataclass
class GroupState:
    role: Role = Role.LEFT_ALONE
    timeout: timedelta | None = None
    # Up to torch 2.7 a group frees its gloo with the GIL held, and can deadlock with gloo's threads.
    # A gloo that is held here is freed just after its group, and without the GIL.
    gloo: object = None
    open_files: int = 0  # those of a gloo that we have added
    outstanding: Outstanding = dataclasses.field(default_factory=Outstanding)


states: weakref.WeakKeyDictionary[object, GroupState] = weakref.WeakKeyDictionary()


def state_of(group: object) -> GroupState:
    return states.setdefault(group, GroupState())


@atexit.register
def _let_gloo_finish() -> None:
    """gloo's threads take the GIL to free a collective's tensors, just after it has returned. If Python is shutting
    down by then, the process aborts. torch has no way to wait for them."""
    if any(state.gloo is not None for state in states.values()):
        time.sleep(0.1)
