"""What `torch.load` may build for RETURNN: plain values, and what the config names."""

from __future__ import annotations

import argparse
import contextlib
import enum
import functools
import importlib.util
import inspect
import optparse
import pickle
import types
from typing import Any, Dict, Iterator

from ..hooking.patching import failing_open

# Truth values, numbers, text and times; never "O", which holds any object.
_PLAIN_TYPES = "?bhilqBHILQefdgFDGSUMm"
# They hold attributes and run nothing. fairseq, for one, saves its command line beside the weights.
_PLAIN_HOLDERS = (argparse.Namespace, optparse.Values, types.SimpleNamespace)


class Allowance:
    """The objects that one call may build besides torch's own, and which of them it has used."""

    def __init__(self, optimizer_options: object) -> None:
        self.used: set[str] = set()
        self._objects: dict[str, object] = {_name(kind): kind for kind in _PLAIN_HOLDERS}
        with failing_open("cannot tell which objects a checkpoint may hold"):
            if importlib.util.find_spec("numpy"):
                self._objects.update({**_numpy_values(), **_named_by(optimizer_options)})

    def beside(self, users: dict[str, object]) -> dict[str, object]:
        """Return the user's allowed objects with ours. The user's entry for a name wins."""
        both = _Watched({**self._objects, **users})
        both.users = users
        both.used = self.used
        return both


class _Watched(Dict[str, object]):
    users: dict[str, object]
    used: set[str]

    def __getitem__(self, name: str) -> object:
        if name not in self.users:
            self.used.add(name)
        return super().__getitem__(name)


def _numpy_values() -> dict[str, object]:
    """Return what a pickle of plain numpy scalars and arrays refers to, by name."""
    import numpy

    allowed: dict[str, object] = {"numpy.dtype": numpy.dtype, "numpy.ndarray": numpy.ndarray}
    # The data of an empty array; the real one would allocate any size.
    allowed["builtins.bytes"] = lambda: b""
    for code in _PLAIN_TYPES:
        kind = type(numpy.dtype(code))
        allowed[_name(kind)] = kind
    for rebuild in (numpy.float64().__reduce__()[0], numpy.zeros(()).__reduce__()[0]):
        for core in ("core", "_core"):  # as numpy 1 and numpy 2 write it
            allowed[f"numpy.{core}.multiarray.{rebuild.__name__}"] = rebuild
    return allowed


def _named_by(options: object) -> dict[str, object]:
    """Return the classes and functions in the optimizer's options, which RETURNN saves."""
    named = list(_walk(options, set()))
    allowed = {_name(value): value for value in named}
    enums = [value for value in named if isinstance(value, enum.EnumMeta)]

    def attribute(owner: Any, name: str) -> object:
        if any(owner is kind for kind in enums) and name in owner.__members__:
            return owner[name]
        found = inspect.getattr_static(owner, name, None)  # runs no property
        found = getattr(found, "__func__", found)
        if not any(found is getattr(value, "__func__", value) for value in named):
            raise pickle.UnpicklingError(
                f"getattr({getattr(owner, '__name__', type(owner).__name__)}, {name!r})"
            )
        return getattr(owner, name)

    # pickle spells a method or a nested class as getattr(owner, name), and Python 3.11.2 an enum's
    # member too. The real getattr would reach anything.
    if enums or any("." in getattr(value, "__qualname__", "") for value in named):
        allowed["builtins.getattr"] = attribute
    return allowed


def _walk(value: Any, seen: set[int]) -> Iterator[Any]:
    """Yield the classes and functions that a pickle of `value` refers to."""
    import numpy
    import torch

    if id(value) in seen or type(value) in (str, bytes, int, float, complex, bool, type(None)):
        return
    if inspect.ismodule(value) or isinstance(value, (torch.Tensor, numpy.ndarray, numpy.generic)):
        return
    seen.add(id(value))
    if inspect.isclass(value) or inspect.isroutine(value):
        yield value
        parts = _owners_of(value)
    else:
        parts = _parts_of(value)
    for part in parts:
        yield from _walk(part, seen)


def _owners_of(code: Any) -> list[Any]:
    """Return the object or class through which pickle reaches a method, or a nested class."""
    import torch

    if inspect.ismethod(code):
        return [code.__self__]
    path = getattr(code, "__qualname__", "").split(".")[:-1]
    module = torch._C if inspect.isbuiltin(code) else inspect.getmodule(code)  # torch.tanh, say
    with contextlib.suppress(AttributeError):
        return [functools.reduce(getattr, path, module)]
    return []


def _parts_of(value: Any) -> list[Any]:
    """Return the objects that a pickle of this value holds directly."""
    if isinstance(value, functools.partial):
        return [type(value), value.func, value.args, value.keywords]
    if isinstance(value, dict):
        parts = [*value, *value.values()]
    else:
        parts = [*value] if isinstance(value, (list, tuple, set, frozenset)) else []
    if type(value) not in (dict, list, tuple):
        parts += [type(value), *getattr(value, "__dict__", {}).values()]
    return parts


def _name(value: object) -> str:
    """Return the name under which a pickle refers to a class or function."""
    return f"{getattr(value, '__module__', None)}.{getattr(value, '__qualname__', None)}"
