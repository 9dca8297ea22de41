"""Lightning no longer reads PL_TORCH_DISTRIBUTED_BACKEND."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any

from ..core.fix import Fix
from ..core.patching import Function, Patches, importers


def _patch(module: ModuleType, patches: Patches) -> None:
    name = "_get_default_process_group_backend_for_device"
    for importer in importers(module, name):
        patches.wrap(importer, name, _default_backend)


def _default_backend(original: Function, *args: Any, **kwargs: Any) -> object:
    # As when Lightning still read this variable, a strategy's own `process_group_backend` comes first.
    return os.environ.get("PL_TORCH_DISTRIBUTED_BACKEND", "").strip().lower() or original(*args, **kwargs)


FIX = Fix(
    summary="Makes `PL_TORCH_DISTRIBUTED_BACKEND` Lightning's default backend again.",
    needed_by="Lightning 2; only with `RETURNN_DIST_COMPAT=all`",
    patches={"lightning.fabric.utilities.distributed": _patch, "lightning_fabric.utilities.distributed": _patch},
)
