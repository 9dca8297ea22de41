"""The learning-rate file is the `repr` of the rates. Older RETURNN lacks `np` to read it, and all lack `array`."""

from __future__ import annotations

import re
from types import ModuleType, SimpleNamespace
from typing import Any

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches

_SCALARS = (
    "float16 float32 float64 longdouble int8 int16 int32 int64 uint8 uint16 uint32 uint64 str_ True_ False_".split()
)


def _patch(module: ModuleType, patches: Patches) -> None:
    if hasattr(module.LearningRateControl, "load"):
        patches.wrap(module.LearningRateControl, "load", _load)


def _load(original: Function, control: Any, *args: Any, **kwargs: Any) -> None:
    try:
        original(control, *args, **kwargs)
    except (NameError, ValueError):
        import numpy

        scalars = {name: getattr(numpy, name) for name in _SCALARS if hasattr(numpy, name)}
        names = {**scalars, "np": SimpleNamespace(**scalars), "array": numpy.array}
        names.update(EpochData=control.EpochData, nan=float("nan"), inf=float("inf"), float=_float)
        with open(control.filename, encoding="utf-8") as file:
            control.epoch_data = eval(file.read(), names)  # as RETURNN does, and has just done


def _float(value: object) -> float:
    """Under numpy 2, RETURNN writes a value that is not finite as float('np.float64(nan)')."""
    return float(re.sub(r"np\.\w+\((.*)\)", r"\1", str(value)))


FIX = Fix(
    summary="Reads a learning-rate file that holds numpy's `repr`, after RETURNN has failed to.",
    needed_by="any RETURNN and MiniReturnn, for a file that was written under numpy 2",
    patches={"returnn.learning_rate_control": _patch},
    cures=(
        KnownError(
            ("name 'np' is not defined", "name 'array' is not defined", "convert string to float: 'np."),
            "numpy values in the learning-rate file",
            raised_in=r"learning_rate_control\.py",
        ),
    ),
)
