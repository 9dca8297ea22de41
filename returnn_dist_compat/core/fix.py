"""What a fix says of itself."""

from __future__ import annotations

from types import ModuleType
from typing import Callable, Mapping, NamedTuple, Sequence

from .errors import KnownError
from .patching import Patches


class Fix(NamedTuple):
    """Each file of `fixes/` has one of these as `FIX`. The file's name is the name of the fix."""

    summary: str
    needed_by: str  # the versions, so that a reader knows when the fix can go
    patches: Mapping[str, Callable[[ModuleType, Patches], None]]  # by the module that each waits for
    cures: Sequence[KnownError] = ()
