"""A RETURNN config has two keys named `backend`. Say so where they were mixed up."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..core.fix import Fix
from ..core.mapping import check_engine
from ..core.patching import Function, Patches


def _patch(module: ModuleType, patches: Patches) -> None:
    if hasattr(getattr(module, "BackendEngine", None), "select_engine"):  # MiniReturnn has none
        patches.wrap(module.BackendEngine, "select_engine", _explain_unknown_engine)


def _explain_unknown_engine(original: Function, *args: Any, **kwargs: Any) -> None:
    try:
        original(*args, **kwargs)
    except KeyError as error:
        check_engine(error.args[0] if error.args else None)
        raise


FIX = Fix(
    summary="Explains the bare `KeyError` for a torch backend in the config's top-level `backend`.",
    needed_by="any RETURNN",
    patches={"returnn.util.basic": _patch},
)
