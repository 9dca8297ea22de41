"""What a rank passes on to the data workers that it spawns."""

from __future__ import annotations

import multiprocessing
import os
import sys
from importlib.machinery import PathFinder
from typing import Any

from . import __name__ as _PACKAGE
from . import _active, install, is_installed

_PLACE = "_RETURNN_DIST_COMPAT_PLACE"


def pass_on_hook() -> None:
    """For a hook that came from a plain import, which a spawned child may never repeat."""
    multiprocessing.current_process()._config[_PACKAGE] = _Hook()  # type: ignore[attr-defined]


class _Hook:
    """multiprocessing pickles the parent's `_config` for each child, which has the parent's sys.path by then."""

    def __init__(self, everywhere: bool = False) -> None:
        install(everywhere)

    def __reduce__(self) -> tuple[Any, ...]:
        found = getattr(PathFinder.find_spec(_PACKAGE), "origin", None)
        if is_installed() and found == sys.modules[_PACKAGE].__file__:
            return _Hook, ("torch" in _active,)
        return bool, ()  # the child could not import us, or gets the hook in another way


def pass_on_place(rank: int, size: int) -> None:
    os.environ[_PLACE] = f"{rank} {size} {_seat()}"


def inherited_place() -> tuple[int, int] | None:
    """The rank and world size of the process that this one works for, if it is a worker."""
    # `_inheriting` is set while a spawned child unpickles its arguments, such as a dataset.
    is_child = multiprocessing.parent_process() or getattr(multiprocessing.current_process(), "_inheriting", False)
    place = os.environ.get(_PLACE, "").split(" ", 2)
    return (int(place[0]), int(place[1])) if is_child and place[2:] == [_seat()] else None


def _seat() -> str:
    """A child that sets these anew is a rank of its own."""
    return f"{os.environ.get('RANK')}@{os.environ.get('MASTER_PORT')}"
