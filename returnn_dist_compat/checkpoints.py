"""What `torch.load(weights_only=True)` may build for RETURNN: numpy's plain values, and what the config names."""

from __future__ import annotations

import contextlib
import functools
import inspect
import pickle
import re
from typing import Any, Callable, Iterator

import numpy
import torch

_PLAIN_TYPES = "?bhilqBHILQefdgFDGSU"  # truth values, numbers and text; never "O", which holds any object


def load(torch_load: Callable[..., Any], optimizer_options: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `torch_load`, with torch's list of allowed objects longer for this call alone."""
    wanted = {**_numpy_values(), **_named_by(optimizer_options)}
    # `safe_globals` removes its entries at the end even if the user had added them too.
    present = torch.serialization.get_safe_globals()
    added = [(value, name) for name, value in wanted.items() if (value, name) not in present]
    try:
        with torch.serialization.safe_globals(added):
            return torch_load(*args, **kwargs)
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL (\S+)|but got (<class [^>]+>)|(Unsupported operand \d+|getattr\(.*\))", str(error))
        if not needed:
            raise
        raise pickle.UnpicklingError(
            f"Cannot load {args[0] if args else kwargs.get('f')}: it needs {needed[needed.lastindex or 0]}, which is "
            "neither a plain numpy value nor named by the `optimizer` options of this config. If you trust the file, "
            "allow the object with torch.serialization.add_safe_globals([...]), or keep the config and its hash by "
            "setting TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the job."
        ) from error


def _numpy_values() -> dict[str, Any]:
    allowed = {"numpy.dtype": numpy.dtype, "numpy.ndarray": numpy.ndarray}
    allowed.update({_name(kind): kind for kind in (type(numpy.dtype(code)) for code in _PLAIN_TYPES)})
    for rebuild in (numpy.float64().__reduce__()[0], numpy.zeros(()).__reduce__()[0]):
        for core in ("core", "_core"):  # as numpy 1 and numpy 2 write it
            allowed[f"numpy.{core}.multiarray.{rebuild.__name__}"] = rebuild
    return allowed


def _named_by(options: Any) -> dict[str, Any]:
    """RETURNN stores the options in the optimizer's file, with every class and function in them."""
    named = list(_walk(options, set()))
    allowed = {_name(value): value for value in named}

    def attribute(owner: Any, name: str) -> Any:
        found = inspect.getattr_static(owner, name, None)  # runs no property
        found = getattr(found, "__func__", found)
        if not any(found is getattr(value, "__func__", value) for value in named):
            raise pickle.UnpicklingError(f"getattr({getattr(owner, '__name__', type(owner).__name__)}, {name!r})")
        return getattr(owner, name)

    # pickle spells a method or a nested class as getattr(owner, name). The real getattr would reach anything.
    if any("." in getattr(value, "__qualname__", "") for value in named):
        allowed["builtins.getattr"] = attribute
    return allowed


def _walk(value: Any, seen: set[int]) -> Iterator[Any]:
    """The classes and functions that a pickle of `value` refers to."""
    plain = (str, bytes, int, float, complex, bool, type(None))
    if id(value) in seen or type(value) in plain or isinstance(value, (torch.Tensor, numpy.ndarray, numpy.generic)):
        return
    seen.add(id(value))
    inside: list[Any] = []
    if inspect.isclass(value) or inspect.isroutine(value):
        yield value
        if inspect.ismethod(value):
            inside = [value.__self__]
        elif "." in getattr(value, "__qualname__", ""):
            with contextlib.suppress(AttributeError):
                path = value.__qualname__.split(".")[:-1]
                module = torch._C if inspect.isbuiltin(value) else inspect.getmodule(value)  # as for torch.tanh
                inside = [functools.reduce(getattr, path, module)]
    elif isinstance(value, functools.partial):
        inside = [type(value), value.func, value.args, value.keywords]
    elif not inspect.ismodule(value):
        if isinstance(value, dict):
            inside = [*value, *value.values()]
        elif isinstance(value, (list, tuple, set, frozenset)):
            inside = [*value]
        if type(value) not in (dict, list, tuple):
            inside += [type(value), *getattr(value, "__dict__", {}).values()]
    for item in inside:
        yield from _walk(item, seen)


def _name(value: Any) -> str:
    return f"{getattr(value, '__module__', None)}.{getattr(value, '__qualname__', None)}"
