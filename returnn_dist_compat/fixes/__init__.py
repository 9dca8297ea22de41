"""One file for each fix. Each can be imported without torch, numpy, RETURNN or Sisyphus, so that it can be listed."""

from __future__ import annotations

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, Sequence

from ..core import patching
from ..core.errors import UNCURED, KnownError
from ..core.fix import Fix
from ..core.imports import find_with_callback
from ..core.report import warn_once
from ..core.table import parse

_applied: dict[tuple[str, str], patching.Patches] = {}  # by fix and module
_failed: set[str] = set()


def named(name: str) -> Fix:
    fix: Fix = importlib.import_module(f".{name}", __package__).FIX
    return fix


def known_errors() -> list[KnownError]:
    import pkgutil

    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [*(error._replace(fix=name) for name in names for error in named(name).cures), *UNCURED]


def find_spec(
    finder: object, table: str, name: str, path: Sequence[str] | None, target: ModuleType | None
) -> ModuleSpec | None:
    """For the finder: the module's spec, with a loader that applies the table's fixes once the module has run."""
    return find_with_callback(finder, name, path, target, functools.partial(_after_import, finder, table))


def _after_import(finder: Any, table: str, module: str) -> None:
    if finder in sys.meta_path:  # else the spec is from before an `uninstall()`
        _apply_all(table, module, has_just_run=True)


def apply_to_imported(table: str) -> None:
    for module in dict.fromkeys(table.split()):
        _apply_all(table, module, has_just_run=False)


def _apply_all(table: str, module: str, has_just_run: bool) -> None:
    for name, modules in parse(table).items():
        if module in modules:
            _apply(name, module, has_just_run)


def _apply(name: str, module: str, has_just_run: bool) -> None:
    """A fix that fails is taken back whole and reported. It never breaks the import, or another fix."""
    if name in _failed or sys.modules.get(module) is None or ((name, module) in _applied and not has_just_run):
        return
    if (name, module) in _applied:  # the module was reloaded
        _applied[name, module].undo()
    patches = _applied[name, module] = patching.Patches()
    try:
        named(name).patches[module](sys.modules[module], patches)
    except Exception as error:
        _failed.add(name)
        for key in [key for key in _applied if key[0] == name]:
            _applied.pop(key).undo()
        warn_once(
            f"cannot hook this version of {module} for the fix `{name}`, so that fix is off",
            f" ({type(error).__name__}: {error})",
        )


def undo_all(finder: Any) -> None:
    if finder in sys.meta_path:
        sys.meta_path.remove(finder)
    patching.for_groups.undo()
    while _applied:
        _applied.popitem()[1].undo()
    _failed.clear()
