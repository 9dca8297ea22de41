"""RETURNN's readers of RASR caches call `array.array.tostring`, which Python 3.9 removed."""

from __future__ import annotations

import array
from types import ModuleType

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Patches, module_view


def _patch(module: ModuleType, patches: Patches) -> None:
    if getattr(module, "array", None) is array and not hasattr(array.array, "tostring"):
        with_tostring = type("array", (array.array,), {"tostring": array.array.tobytes})
        patches.replace(module, "array", module_view(array, array=with_tostring))


FIX = Fix(
    summary="Lets RETURNN read compressed RASR caches, mixture sets and word boundaries.",
    needed_by="RETURNN whose `sprint/cache.py` calls `tostring`, on Python 3.9 or later",
    patches={"returnn.sprint.cache": _patch},
    cures=(KnownError(("'array.array' object has no attribute 'tostring'",), "Python 3.9 removed array.tostring"),),
)
