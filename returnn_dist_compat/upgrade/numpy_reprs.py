"""numpy 2 has changed its `repr`. The learning-rate file is written by `repr`, read by `eval`."""

import contextlib
import re
import sys
from types import SimpleNamespace
from typing import Any, ContextManager

from ..hooking.patching import Function, Patches, version_of
from ..hooking.report import acted

_INTEGERS = "int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong".split()
# Stands for `np`, so that `np.float64(0.1)` evaluates to the plain `0.1`.
PLAIN_NP = SimpleNamespace(
    **dict.fromkeys(["float16", "float32", "float64", "longdouble"], float),
    **dict.fromkeys(_INTEGERS, int),
    **dict.fromkeys(["complex64", "complex128", "clongdouble"], complex),
    str_=str,
    bytes_=bytes,
    True_=True,
    False_=False,
)


def numpy_1_repr() -> ContextManager[object]:
    """Let numpy's values have their old `repr` inside the block."""
    if not _has_numpy_2():
        return contextlib.nullcontext()
    options: ContextManager[object] = sys.modules["numpy"].printoptions(legacy="1.25")
    return options


def holds_numpy_scalars(value: object) -> bool:
    """Say whether plain containers hold a value whose `repr` numpy 2 has changed."""
    if not _has_numpy_2():
        return False
    seen = set()
    waiting = [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, sys.modules["numpy"].generic):
            return True
        if isinstance(item, (dict, list, tuple, set)) and id(item) not in seen:
            seen.add(id(item))
            waiting += item
            if isinstance(item, dict):
                waiting += item.values()
    return False


def _has_numpy_2() -> bool:
    return "numpy" in sys.modules and version_of("numpy") >= (2,)


def patch_load(module: Any, patches: Patches) -> None:
    """Read a file with numpy's values in it, where RETURNN has failed to."""
    if hasattr(module.LearningRateControl, "load"):
        patches.wrap(module.LearningRateControl, "load", _load)


def patch_save(module: Any, patches: Patches) -> None:
    """Write plain numbers, since older i6_core and users' scripts `eval` the file without `np`."""
    if version_of("numpy") >= (2,) and hasattr(module.LearningRateControl, "save"):
        patches.wrap(module.LearningRateControl, "save", _save)


def _save(original: Function, control: Any, *args: Any, **kwargs: Any) -> object:
    """Write the learning-rate file with plain numbers, as under numpy 1."""
    epochs = getattr(control, "epoch_data", {}).values()
    if control.filename and holds_numpy_scalars([getattr(it, "__dict__", it) for it in epochs]):
        acted("plain_learning_rates", f"{control.filename} gets plain numbers for numpy's")
    with numpy_1_repr():
        return original(control, *args, **kwargs)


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
            control.epoch_data = eval(file.read(), names)  # RETURNN has just evaluated it too
        acted("learning_rates", f"{control.filename} was read with its numpy values")


def _float(value: object) -> float:
    """Under numpy 2, RETURNN writes a value that is not finite as float('np.float64(nan)')."""
    return float(re.sub(r"np\.\w+\((.*)\)", r"\1", str(value)))
