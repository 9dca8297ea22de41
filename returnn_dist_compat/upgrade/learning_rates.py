"""The learning-rate file is the `repr` of the rates, and numpy 2 has changed the `repr` of its values."""

import re
from types import SimpleNamespace
from typing import Any

from ..hooking.patching import Function, Patches, version_of
from .numpy_reprs import PLAIN_NP, with_numpy_1_repr


def patch_load(module: Any, patches: Patches) -> None:
    if hasattr(module.LearningRateControl, "load"):
        patches.wrap(module.LearningRateControl, "load", _load)


def patch_save(module: Any, patches: Patches) -> None:
    """Older i6_core and users' scripts `eval` the file without `np`."""
    if version_of("numpy") >= (2,) and hasattr(module.LearningRateControl, "save"):
        patches.wrap(module.LearningRateControl, "save", with_numpy_1_repr)


def _load(original: Function, control: Any, *args: Any, **kwargs: Any) -> None:
    """Older RETURNN lacks `np` to read the file, and every RETURNN lacks `array`."""
    try:
        original(control, *args, **kwargs)
    except (NameError, ValueError):
        import numpy

        scalars = {name: getattr(numpy, name) for name in vars(PLAIN_NP) if hasattr(numpy, name)}
        names = {**scalars, "np": SimpleNamespace(**scalars), "array": numpy.array}
        names.update(EpochData=control.EpochData, nan=float("nan"), inf=float("inf"), float=_float)
        with open(control.filename, encoding="utf-8") as file:
            control.epoch_data = eval(file.read(), names)  # as RETURNN does, and has just done


def _float(value: object) -> float:
    """Under numpy 2, RETURNN writes a value that is not finite as float('np.float64(nan)')."""
    return float(re.sub(r"np\.\w+\((.*)\)", r"\1", str(value)))
