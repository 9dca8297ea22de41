"""Apply the registry's fixes as their modules are imported, and record the state of each."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from typing import Any, Iterable

from .. import _tools
from . import patching, settings
from .registry import ALWAYS, FIXES, WHILE_OFF, WHILE_ON, Hooks, Scope
from .report import warn_once

_PACKAGE = __name__.rpartition(".hooking")[0]
_GATE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "__init__.py")
_IS_A_COPY = f".dist_compat{os.sep}package-" in _GATE  # the jobs' copy, in a work folder

_on: dict[str, Hooks] = {}
_failed: set[str] = set()
_applied: dict[tuple[str, str], patching.Patches] = {}  # by module and hook
_awaited = {"returnn"}
_searching: set[tuple[int, str]] = set()  # by thread and module
is_tool = False  # whether this process is one of RETURNN's tools


def state(name: str) -> str:
    """Return a fix's state in this process: "off", "failed", "waiting" or "applied"."""
    if name in _failed:
        return "failed"
    if name not in _on:
        return "off"
    if any(key in _applied for key in _on[name].by_module.items()):
        return "applied"
    return "waiting"


def is_on(name: str) -> bool:
    """Say whether a fix is applied, or waits for its module."""
    return name in _on


def is_worker() -> bool:
    """Say whether this is a Sisyphus worker, long before Sisyphus has parsed its arguments."""
    return "sisyphus" in sys.modules and "worker" in getattr(sys, "argv", [])[1:]


def switch_on(is_installed: bool, everywhere: bool) -> None:
    """Apply the wanted fixes to the modules that are imported, and wait for the other modules."""
    global is_tool
    is_tool = _tools.is_running()
    _on.update(ALWAYS)
    if is_installed:
        _on.update(_wanted_fixes(everywhere))
        _on.update(WHILE_ON)
    else:
        _on.update(WHILE_OFF)
    for hooks in _on.values():
        _awaited.update(hooks.by_module)
    for module in sorted(_awaited):
        _apply(module)


def _wanted_fixes(everywhere: bool) -> dict[str, Hooks]:
    """Return all fixes but those that are skipped, have failed, or need `everywhere`."""
    left_out = {*skipped_fixes(), *_failed}
    if not everywhere:
        left_out.update(name for name, fix in FIXES.items() if fix.scope is Scope.ALL)
    return {name: Hooks(it.hooks, it.scope) for name, it in FIXES.items() if name not in left_out}


def skipped_fixes() -> list[str]:
    """Return the fixes that the user has switched off, and warn of a name that is no fix."""
    names = dict.fromkeys(settings.skipped_fixes())
    unknown = ", ".join(repr(name) for name in names if name not in FIXES)
    if unknown:
        problem = f"{settings.SKIP} names {unknown}, and there is no such fix."
        warn_once(f"{problem} The fixes are: {', '.join(sorted(FIXES))}")
    return [name for name in names if name in FIXES]


def switch_off(names: Iterable[str]) -> None:
    """Undo these fixes, but for the hooks that they share with a fix that stays on."""
    for name in names:
        _on.pop(name, None)
    wanted: set[tuple[str, str]] = set()
    for hooks in _on.values():
        wanted.update(hooks.by_module.items())
    for key in reversed(list(_applied)):
        if key not in wanted:
            _applied.pop(key).undo()


def reset() -> None:
    """Undo everything, and forget which fixes have failed."""
    patching.until_uninstall.undo()
    switch_off(list(_on))
    _failed.clear()


def _stamp() -> tuple[int, int] | None:
    """Return what changes when the package is updated or removed. A copy never is updated."""
    with contextlib.suppress(OSError):
        status = os.stat(_GATE)
        return (0, 0) if _IS_A_COPY else (status.st_mtime_ns, status.st_size)
    return None


_STAMP_AT_IMPORT = _stamp()


def require_unchanged_package() -> None:
    """Refuse to mix the files of two releases in one process. Each late import is ready for it."""
    if _stamp() != _STAMP_AT_IMPORT:
        raise ImportError("this package was updated or removed after this process began")


def find_spec(finder: Any, name: str, path: Any, target: Any) -> ModuleSpec | None:
    """Ask the finders after ours, and let the loader apply the fixes once the module has run."""
    if name.startswith(f"{_PACKAGE}."):
        require_unchanged_package()
    if name not in _awaited or finder not in sys.meta_path:
        return None
    search = threading.get_ident(), name
    if search in _searching:  # another finder asks all finders in turn
        return None
    _searching.add(search)
    try:
        spec = _ask_in_turn(sys.meta_path[sys.meta_path.index(finder) + 1 :], name, path, target)
    finally:
        _searching.remove(search)
    if spec is not None and hasattr(spec.loader, "exec_module"):
        spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
    return spec


def _ask_in_turn(finders: list[Any], name: str, path: Any, target: Any) -> ModuleSpec | None:
    """Return the spec of the first finder that has one, as Python's import does."""
    for finder in finders:
        if hasattr(finder, "find_spec"):
            spec: ModuleSpec | None = finder.find_spec(name, path, target)
            if spec is not None:
                return spec
    return None


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __reduce__(self) -> tuple[object, ...]:
        # By default, a copy would be asked for attributes before it has `_real`.
        return _Loader, (self._real,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = self._real
        if module.__spec__:
            module.__spec__.loader = self._real
        self._real.exec_module(module)
        name = module.__name__
        if module is not sys.modules.get(name):  # a private copy, which nobody else will see
            return
        for key in list(_applied):
            if key[0] == name:  # the module was reloaded
                _applied.pop(key).undo()
        _apply(name)
        if name == "returnn":  # from now on, the fixes for torch are in scope
            _apply("torch")
            _apply("torch.onnx")


def _apply(module: str) -> None:
    """Run the hooks that wait for this module, if it is imported."""
    if not sys.modules.get(module):
        return
    for name, hooks in list(_on.items()):
        hook = hooks.by_module.get(module)
        if hook is None or not _is_in_scope(hooks.scope):
            continue
        if (module, hook) in _applied:  # earlier, or for another fix that shares the hook
            continue
        if name not in _on:  # the fix has failed meanwhile, during another hook's import
            continue
        _run_hook(name, module, hook)


def _is_in_scope(scope: Scope) -> bool:
    """Say whether fixes of this scope belong into this process."""
    if scope is Scope.JOB:
        return is_tool or is_worker() or "returnn" in sys.modules
    if scope is Scope.MANAGER:
        return not is_worker() and not _IS_A_COPY
    return True


def _run_hook(name: str, module: str, hook: str) -> None:
    """Take a fix that fails back whole, and report it. It never breaks the import."""
    patches = _applied[module, hook] = patching.Patches()
    try:
        file, function = hook.split(":")
        patch = getattr(importlib.import_module(f"..{file}", __package__), function)
        patch(sys.modules[module], patches)
    except Exception as error:
        _applied.pop((module, hook)).undo()
        _failed.add(name)
        switch_off([name])
        what = module if isinstance(error, ImportError) else f"this version of {module}"
        text = f"cannot hook {what} for the fix `{name}`, so that fix is off"
        warn_once(text, f" ({type(error).__name__}: {error})")
