"""Let RETURNN's engine read its own checkpoints under `weights_only=True`."""

from __future__ import annotations

import contextvars
import functools
import importlib
from types import ModuleType
from typing import Any

from ..core import checkpoints
from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches, module_view, replacing

_options: contextvars.ContextVar[object] = contextvars.ContextVar("optimizer", default=None)  # for each thread


def _patch(engine: ModuleType, patches: Patches) -> None:
    if checkpoints.torch_is_strict():
        updater = importlib.import_module("returnn.torch.updater")
        patches.wrap(engine.Engine, "_load_model", functools.partial(_with_our_load, engine))  # and preloads
        patches.wrap(updater.Updater, "load_optimizer", functools.partial(_with_our_load, updater))


def _with_our_load(module: ModuleType, method: Function, owner: Any, *args: Any, **kwargs: Any) -> object:
    """Only RETURNN's `module` sees our `torch.load`. A load in the config's `get_model` is not ours to change."""
    import torch

    before = _options.set(owner.config.typed_value("optimizer"))
    try:
        with replacing(module, "torch", module_view(torch, load=_load)):
            return method(owner, *args, **kwargs)
    finally:
        _options.reset(before)


def _load(*args: Any, **kwargs: Any) -> object:
    import torch

    return checkpoints.load(torch.load, _options.get(), *args, **kwargs)


FIX = Fix(
    summary="Loads checkpoints that hold numpy values, or the classes and functions of the config's `optimizer`.",
    needed_by="any RETURNN and MiniReturnn on torch 2.6 or later",
    patches={"returnn.torch.engine": _patch},
    cures=(KnownError(("Weights only load failed",), "torch.load refuses the checkpoint"),),
)
