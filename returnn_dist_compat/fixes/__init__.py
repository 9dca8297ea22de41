"""One file for each fix. Each can be imported without torch, numpy, RETURNN or Sisyphus, so that it can be listed."""

from __future__ import annotations

import importlib
import sys

from ..core import patching
from ..core.errors import UNCURED, KnownError
from ..core.fix import Fix
from ..core.report import warn_once

_applied: dict[tuple[str, str], patching.Patches] = {}  # by fix and module
_failed: set[str] = set()


def named(name: str) -> Fix:
    fix: Fix = importlib.import_module(f".{name}", __package__).FIX
    return fix


def known_errors() -> list[KnownError]:
    import pkgutil

    names = [module.name for module in pkgutil.iter_modules(__path__)]
    return [*(error._replace(fix=name) for name in names for error in named(name).cures), *UNCURED]


def apply(name: str, module: str, reloaded: bool) -> None:
    """A fix that fails is taken back whole and reported. It never breaks the import, or another fix."""
    if name in _failed or sys.modules.get(module) is None or ((name, module) in _applied and not reloaded):
        return
    if (name, module) in _applied:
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


def undo_all() -> None:
    patching.for_groups.undo()
    while _applied:
        _applied.popitem()[1].undo()
    _failed.clear()
