"""Depends on the Python in the same ways as Sisyphus of March 2024, or of STAND_IN_DATE."""

import copyreg
import enum
import functools
import hashlib
import inspect
import os
import pathlib

_DATE = os.environ.get("STAND_IN_DATE", "March 2024")
_EVENS_OUT_ENUMS = _DATE in ("September 2024", "today")
_SKIPS_THE_DEFAULT_GETSTATE = _DATE == "today"


def short_hash(value):
    return hashlib.sha256(sis_hash_helper(value)).hexdigest()[:12]


def get_object_state(value):
    arguments = value.__getnewargs__() if hasattr(value, "__getnewargs__") else None
    getstate = getattr(type(value), "__getstate__", None)
    if _SKIPS_THE_DEFAULT_GETSTATE:
        if isinstance(value, pathlib.PurePath):
            return str(value)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if getstate is getattr(object, "__getstate__", None):
            getstate = None
    state = None
    if hasattr(value, "__sis_state__"):
        state = value.__sis_state__()
    elif getstate:
        state = getstate(value)
    elif hasattr(value, "__dict__"):
        state = vars(value)
    elif hasattr(value, "__slots__"):
        names = copyreg._slotnames(type(value)) if _SKIPS_THE_DEFAULT_GETSTATE else value.__slots__
        state = {name: getattr(value, name) for name in names if hasattr(value, name)}
    elif arguments is None:
        raise AssertionError(f"no state in {value!r}")
    if _EVENS_OUT_ENUMS and isinstance(value, enum.Enum):
        state.pop("_sort_order_", None)
    return state if arguments is None else (arguments, state)


def sis_hash_helper(value):
    if value is None or type(value) in (int, float, bool, str, complex, bytes):
        parts = [repr(value).encode()]
    elif isinstance(value, dict) or type(value) in (set, frozenset):
        parts = sorted(map(sis_hash_helper, value.items() if isinstance(value, dict) else value))
    elif type(value) in (list, tuple):
        parts = map(sis_hash_helper, value)
    elif inspect.isfunction(value) or inspect.isclass(value):
        parts = [sis_hash_helper((value.__module__, value.__qualname__))]
    elif hasattr(value, "_sis_hash"):
        return value._sis_hash()
    else:
        parts = [sis_hash_helper(get_object_state(value))]
    is_evened_out = _EVENS_OUT_ENUMS and type(value) is enum.EnumMeta
    kind = "EnumMeta" if is_evened_out else type(value).__qualname__
    return b"(%s, %s)" % (kind.encode(), b", ".join(parts))
