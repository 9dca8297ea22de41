"""The one way to patch and to undo."""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from types import ModuleType
from typing import Any, Callable, Iterator

_INHERITED = object()
_lasting: dict[tuple[int, object], Callable[[], None]] = {}


def replace(owner: Any, name: str, value: Any) -> Callable[[], None]:
    """Set an attribute, and return what undoes that. If someone else has set it since, theirs stays."""
    before = vars(owner).get(name, _INHERITED)
    setattr(owner, name, value)

    def undo() -> None:
        if vars(owner).get(name) is not value:
            return
        if before is _INHERITED:
            delattr(owner, name)
        else:
            setattr(owner, name, before)

    return undo


def until_uninstall(owner: Any, name: object, apply: Callable[[], Callable[[], None]]) -> None:
    """Call `apply` unless this place is patched already, and keep the undo that it returns."""
    if (id(owner), name) not in _lasting:
        _lasting[id(owner), name] = apply()


def wrap(owner: Any, name: str, wrapper: Callable[..., Any], tag: object = None) -> None:
    """Until `uninstall()`, send the calls of `owner.name` to `wrapper(original, *args, **kwargs)`. Once per `tag`."""
    until_uninstall(owner, (name, tag), lambda: _wrap(owner, name, wrapper, lambda: True))


@contextlib.contextmanager
def wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Like `wrap`, for the calls that this thread makes inside the block."""
    thread = threading.get_ident()
    undo = _wrap(owner, name, wrapper, lambda: threading.get_ident() == thread)
    try:
        yield
    finally:
        undo()


def holders(module: Any, name: str) -> list[Any]:
    """`module`, and the modules that have imported `name` from it."""
    value = getattr(module, name)
    modules = [other for other in list(sys.modules.values()) if type(other) is ModuleType]  # lazy ones must not wake
    return [module, *(other for other in modules if other is not module and vars(other).get(name) is value)]


def undo_all() -> None:
    while _lasting:
        _lasting.popitem()[1]()


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any], applies: Callable[[], bool]) -> Callable[[], None]:
    is_classmethod = isinstance(vars(owner).get(name), classmethod)
    original = getattr(owner, name).__func__ if is_classmethod else getattr(owner, name)
    active = True

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs) if active and applies() else original(*args, **kwargs)

    restore = replace(owner, name, classmethod(patched) if is_classmethod else patched)

    def undo() -> None:
        nonlocal active
        active = False  # for those who took it by name, or wrapped it in turn
        restore()

    return undo
