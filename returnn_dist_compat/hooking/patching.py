"""The one way to patch and to undo."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
import sys
import threading
import weakref
from types import ModuleType
from typing import Any, Callable, Hashable, Iterator

from .report import warn_once

Function = Callable[..., Any]
Undo = Callable[[], None]

_INHERITED = object()
_lock = threading.RLock()
# Patches that were undone while another lay on top, with what each had replaced. They go when the
# one on top goes.
_covered: dict[tuple[int, str, int], tuple[object, object]] = {}
# What each of our wrappers has wrapped.
originals: weakref.WeakKeyDictionary[Function, Function] = weakref.WeakKeyDictionary()


class Patches:
    """Changes that are undone together. Making the same change twice does nothing."""

    def __init__(self) -> None:
        self._undos: dict[Hashable, Undo] = {}

    def add(self, key: Hashable, change: Callable[[], Undo]) -> None:
        """Make a change of any kind. `change` returns the function that undoes it."""
        if key not in self._undos:
            self._undos[key] = change()

    def replace(self, owner: object, name: str, value: object) -> None:
        """Set `owner.name` to `value`."""
        self.add((id(owner), name), lambda: _replace(owner, name, value))

    def wrap(self, owner: object, name: str, wrapper: Function) -> None:
        """Send the calls of `owner.name` to `wrapper(original, *args, **kwargs)`."""
        self.add((id(owner), name, wrapper), lambda: _wrap(owner, name, wrapper, None))

    def __enter__(self) -> Patches:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()

    def undo(self) -> None:
        """Take all changes back, the last one first."""
        while self._undos:
            _, undo = self._undos.popitem()
            undo()


# What belongs to no single fix, such as the patches that a running group needs.
until_uninstall = Patches()


@contextlib.contextmanager
def intercepting(owner: object, name: str, wrapper: Function) -> Iterator[None]:
    """Wrap `owner.name` as `Patches.wrap` does, for this thread's calls inside the block.

    This is for a start, or the like. Blocks that overlap in many threads would pile up.
    """
    undo = _wrap(owner, name, wrapper, threading.get_ident())
    try:
        yield
    finally:
        undo()


@contextlib.contextmanager
def failing_open(warning: str) -> Iterator[None]:
    """Turn a failure of our own code inside the block into one warning."""
    try:
        yield
    except Exception as error:
        warn_once(warning, f" ({type(error).__name__}: {error})")


def module_view(module: ModuleType, **changes: object) -> ModuleType:
    """Return `module` with some names changed, for one importer. The module stays as it is."""
    view = ModuleType(module.__name__)
    vars(view).update(changes, __getattr__=functools.partial(getattr, module))
    return view


def importers(module: ModuleType, name: str) -> list[ModuleType]:
    """Return `module`, and the modules that have imported `name` from it."""
    value = getattr(module, name)
    found = [module]
    for other in list(sys.modules.values()):
        if type(other) is not ModuleType:  # a look at a lazy module would load it
            continue
        if other is not module and vars(other).get(name) is value:
            found.append(other)
    return found


def version_of(library: str) -> tuple[int, ...]:
    """Return major and minor of torch or numpy. A checkout of RETURNN may not know its version."""
    numbers = re.findall(r"\d+", importlib.import_module(library).__version__)
    return tuple(int(number) for number in numbers[:2])


def _replace(owner: object, name: str, value: object) -> Undo:
    """Set the attribute. If someone else has set it by the time of the undo, theirs stays."""
    with _lock:
        before = vars(owner).get(name, _INHERITED)
        setattr(owner, name, value)

    def undo() -> None:
        with _lock:
            _covered[id(owner), name, id(value)] = value, before
            while (top := (id(owner), name, id(vars(owner).get(name)))) in _covered:
                _, below = _covered.pop(top)
                if below is _INHERITED:
                    delattr(owner, name)
                else:
                    setattr(owner, name, below)

    return undo


def _wrap(owner: object, name: str, wrapper: Function, only_thread: int | None) -> Undo:
    """Put `wrapper` around a function, for all threads or for one. Return what undoes that."""
    active = True

    def patched(*args: Any, **kwargs: Any) -> Any:
        if active and only_thread in (None, threading.get_ident()):
            return wrapper(original, *args, **kwargs)
        return original(*args, **kwargs)

    with _lock:
        original = getattr(owner, name)
        replacement: object = patched
        if isinstance(vars(owner).get(name), classmethod):
            original = original.__func__
            replacement = classmethod(patched)
        functools.update_wrapper(patched, original)
        originals[patched] = original
        restore = _replace(owner, name, replacement)

    def undo() -> None:
        nonlocal active
        active = False  # others may still hold the wrapper, and it now only passes calls on
        restore()

    return undo
