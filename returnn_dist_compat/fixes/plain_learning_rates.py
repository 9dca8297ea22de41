"""Write the learning-rate file as numpy 1 did. Older i6_core and users' scripts `eval` it without `np`."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..core.fix import Fix
from ..core.patching import Function, Patches
from ..core.versions import numpy_version


def _patch(module: ModuleType, patches: Patches) -> None:
    if numpy_version() >= (2,) and hasattr(module.LearningRateControl, "save"):
        patches.wrap(module.LearningRateControl, "save", _save)


def _save(original: Function, *args: Any, **kwargs: Any) -> None:
    import numpy

    with numpy.printoptions(legacy="1.25"):
        original(*args, **kwargs)


FIX = Fix(
    summary="Writes the learning-rate file as numpy 1 did, with `0.1` in place of `np.float64(0.1)`.",
    needed_by="any RETURNN and MiniReturnn on numpy 2",
    patches={"returnn.learning_rate_control": _patch},
)
