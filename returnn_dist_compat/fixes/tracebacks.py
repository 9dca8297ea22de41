"""RETURNN's dataset workers, and some configs, have `better_exchook` format all tracebacks. Python 3.13 passes that
function the new argument `colorize`."""

from __future__ import annotations

import functools
import inspect
import sys
from types import ModuleType
from typing import Any

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches, replacing


def _patch(module: ModuleType, patches: Patches) -> None:
    if sys.version_info >= (3, 13) and "colorize" not in inspect.signature(module.format_tb).parameters:
        patches.wrap(module, "replace_traceback_format_tb", functools.partial(_replace_formatter, module))


def _replace_formatter(module: ModuleType, original: Function) -> None:
    format_tb = module.format_tb

    def without_colorize(*args: Any, colorize: bool = False, **kwargs: Any) -> object:
        return format_tb(*args, **kwargs)

    with replacing(module, "format_tb", without_colorize):
        original()


FIX = Fix(
    summary="Keeps Python's `traceback` module working after `better_exchook.replace_traceback_format_tb()`.",
    needed_by="RETURNN before 2025-11-15 on Python 3.13 or later",
    patches={"returnn.util.better_exchook": _patch},
    cures=(KnownError(("unexpected keyword argument 'colorize'",), "Python 3.13 formats tracebacks in a new way"),),
)
