"""numpy 2 has changed the `repr` of its values. Sisyphus writes a `tk.Variable` by `repr`, and reads it by `eval`."""

import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from ..hooking.patching import Function, Patches, version_of

_KINDS = {
    float: "float16 float32 float64 longdouble",
    int: "int8 int16 int32 int64 longlong uint8 uint16 uint32 uint64 ulonglong",
    complex: "complex64 complex128 clongdouble",
    str: "str_",
    bytes: "bytes_",
}
# For `np.float64(0.1)` it gives what `0.1` gives.
PLAIN_NP = SimpleNamespace(True_=True, False_=False, **{name: kind for kind in _KINDS for name in _KINDS[kind].split()})


def patch_variables(module: Any, patches: Patches) -> None:
    patches.wrap(module.Variable, "set", with_numpy_1_repr)
    patches.wrap(module.Variable, "get", _get)


def with_numpy_1_repr(original: Function, *args: Any, **kwargs: Any) -> object:
    if "numpy" not in sys.modules or version_of("numpy") < (2,):
        return original(*args, **kwargs)
    with sys.modules["numpy"].printoptions(legacy="1.25"):
        return original(*args, **kwargs)


def _get(original: Function, variable: Any) -> object:
    try:
        return original(variable)
    except NameError as error:
        if variable.pickle or "'np'" not in str(error):
            raise
    names = {"np": PLAIN_NP, "nan": float("nan"), "inf": float("inf")}
    return eval(Path(variable.get_path()).read_text("utf-8"), names)  # as Sisyphus does, and has just done
