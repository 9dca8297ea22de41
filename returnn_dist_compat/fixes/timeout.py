"""RETURNN got the option `timeout_sec` on 2026-06-07, and using it changes the hash."""

from __future__ import annotations

from datetime import timedelta
from types import ModuleType
from typing import Any

from ..core import settings
from ..core.fix import Fix
from ..core.patching import Function, Patches, intercepting


def _patch(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.DistributedContext, "__init__", _construct)


def _construct(original: Function, *args: Any, **kwargs: Any) -> object:
    seconds = settings.timeout_in_seconds()
    if seconds is None:
        return original(*args, **kwargs)
    import torch.distributed as dist

    def init(init_process_group: Function, *args: Any, **kwargs: Any) -> object:
        return init_process_group(*args, **{**kwargs, "timeout": timedelta(seconds=seconds)})

    with intercepting(dist, "init_process_group", init):
        return original(*args, **kwargs)


FIX = Fix(
    summary=f"Sets the timeout of RETURNN's process group from `{settings.TIMEOUT}`.",
    needed_by="RETURNN before 2024-09-19, where the other ranks wait in one call while rank 0 evaluates",
    patches={"returnn.torch.distributed": _patch},
)
