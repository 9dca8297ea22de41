"""Run a hook once its module is imported."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _active
from ._report import warn_once


def find_and_hook(finder: Any, name: str, path: Any, target: Any) -> ModuleSpec | None:
    """The spec from the finders that come after `finder`, with a loader that runs the hook."""
    for other in sys.meta_path[sys.meta_path.index(finder) + 1 :]:
        spec = other.find_spec(name, path, target) if hasattr(other, "find_spec") else None
        if spec is not None:
            if hasattr(spec.loader, "exec_module"):
                spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
            return spec
    return None


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        run_hook(module.__name__)


def run_hook(name: str) -> None:
    """A hook that fails is reported, and never breaks the import."""
    module: ModuleType | None = sys.modules.get(name)
    if module is None or name not in _active:
        return
    file, function = _active[name].split(".")
    try:
        getattr(importlib.import_module(f".patches.{file}", __package__), function)(module)
    except Exception as error:
        warn_once(f"cannot hook this version of {name}, so it runs as it is", f" ({type(error).__name__}: {error})")
