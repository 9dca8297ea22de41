"""Depends on the Python in the same ways as Sisyphus of March 2024."""

import hashlib
import inspect


def short_hash(value):
    return hashlib.sha256(sis_hash_helper(value)).hexdigest()[:12]


def get_object_state(value):
    arguments = value.__getnewargs__() if hasattr(value, "__getnewargs__") else None
    state = None
    if hasattr(value, "__getstate__"):
        state = value.__getstate__()
    elif hasattr(value, "__dict__"):
        state = vars(value)
    elif hasattr(value, "__slots__"):
        state = {name: getattr(value, name) for name in value.__slots__ if hasattr(value, name)}
    elif arguments is None:
        raise AssertionError(f"no state in {value!r}")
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
    return b"(%s, %s)" % (type(value).__qualname__.encode(), b", ".join(parts))
