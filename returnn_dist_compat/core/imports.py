"""Call back once a module is imported."""

from __future__ import annotations

import sys
import threading
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Callable, Sequence

Callback = Callable[[str], None]  # takes the module's name
_searching: set[tuple[int, str]] = set()  # by thread and module


def find_with_callback(
    finder: Any, name: str, path: Sequence[str] | None, target: ModuleType | None, callback: Callback
) -> ModuleSpec | None:
    """The spec from the finders that come after `finder`, with a loader that calls back."""
    search = threading.get_ident(), name
    if search in _searching or finder not in sys.meta_path:  # another finder has asked all finders in turn
        return None
    _searching.add(search)
    try:
        for other in sys.meta_path[sys.meta_path.index(finder) + 1 :]:
            spec = other.find_spec(name, path, target) if hasattr(other, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, callback)  # type: ignore[assignment]
                return spec
        return None
    finally:
        _searching.remove(search)


class _Loader:
    def __init__(self, real: Any, callback: Callback) -> None:
        self._real, self._callback = real, callback

    def __reduce__(self) -> tuple[object, ...]:
        # The default would ask a copy for attributes before it has `_real`.
        return _Loader, (self._real, self._callback)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        module.__loader__ = self._real
        if module.__spec__:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        if sys.modules.get(module.__name__) is module:
            self._callback(module.__name__)
