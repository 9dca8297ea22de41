"""Let RETURNN's tools read the checkpoints that its engine can."""

from __future__ import annotations

import os
import sys
from types import ModuleType
from typing import Any

from ..core import checkpoints, tools
from ..core.fix import Fix
from ..core.patching import Function, Patches


def _patch(torch: ModuleType, patches: Patches) -> None:
    tool = tools.running_tool()
    if tool in tools.WITHOUT_CONFIG and checkpoints.torch_is_strict():
        patches.wrap(torch, "load", _load)
    elif tool in tools.WITH_CONFIG and checkpoints.torch_is_strict():
        patches.wrap(torch, "load", _load_if_on_command_line)


def _load(torch_load: Function, *args: Any, **kwargs: Any) -> object:
    return checkpoints.load(torch_load, None, *args, **kwargs)


def _load_if_on_command_line(torch_load: Function, *args: Any, **kwargs: Any) -> object:
    """The tool also runs the config's code, whose loads are not ours to change."""
    file = args[0] if args else kwargs.get("f")
    if not isinstance(file, (str, os.PathLike)) or os.fspath(file) not in sys.argv[1:]:
        return torch_load(*args, **kwargs)
    from returnn.config import get_global_config

    config = get_global_config(raise_exception=False)
    return checkpoints.load(torch_load, config and config.typed_value("optimizer"), *args, **kwargs)


FIX = Fix(
    summary="Lets the tools that average, inspect, count and export read checkpoints, under the engine's limits.",
    needed_by="the tools of any RETURNN and MiniReturnn on torch 2.6 or later",
    patches={"torch": _patch},
)
