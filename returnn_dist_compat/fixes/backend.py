"""Steer the `init_process_group` call inside RETURNN's `DistributedContext.__init__`."""

from __future__ import annotations

import contextvars
import os
from types import ModuleType
from typing import Any

from ..core import data_workers
from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.mapping import check_engine
from ..core.patching import Function, Patches, intercepting
from ..core.report import warn_once

# From 2023-11-29 the constructor gets the options alone. `get_ctx`, which calls it, has the config.
_given_config: contextvars.ContextVar[object] = contextvars.ContextVar("config", default=None)


def _patch(module: ModuleType, patches: Patches) -> None:
    def note_config(get_ctx: Function, config: object = None) -> object:
        before = _given_config.set(config)
        try:
            return get_ctx(config)
        finally:
            _given_config.reset(before)
            if getattr(module, "_is_set_up", False) and module.get_ctx is ours:
                patches.replace(module, "get_ctx", get_ctx)  # some RETURNN calls it in every step

    patches.wrap(module.DistributedContext, "__init__", _construct)
    if hasattr(module, "get_ctx"):
        patches.wrap(module, "get_ctx", note_config)
        ours = module.get_ctx


def _construct(original: Function, context: object, *args: Any, **kwargs: Any) -> None:
    import torch.distributed as dist

    if not dist.is_available() or data_workers.parent_rank():
        original(context, *args, **kwargs)
        return
    from ..groups import add_gloo, start

    given = [*args, *kwargs.values(), _given_config.get()]
    started_before, steered = dist.is_initialized(), False

    def steer(init: Function, backend: object = None, *args: Any, **kwargs: Any) -> None:
        nonlocal steered
        steered = True
        config = _find_config(given)
        if config:
            check_engine(config.value("backend", None))
        device = os.environ.get("PT_DEVICE") or (str(config.value("device", None)) if config else None)
        start.start_for_returnn(init, backend, *args, device=device, **kwargs)

    with intercepting(dist, "init_process_group", steer):
        original(context, *args, **kwargs)
    if dist.is_initialized():
        if not (steered or started_before):
            warn_once("this RETURNN starts its process group in a new way, so its choice of backend stands")
        add_gloo.go_on_without_gloo(add_gloo.add_gloo_to_running_group(dist.group.WORLD), dist.get_rank())


def _find_config(candidates: list[object]) -> Any:
    from returnn.config import Config, get_global_config

    return next((it for it in candidates if isinstance(it, Config)), None) or get_global_config(raise_exception=False)


FIX = Fix(
    summary="Gives RETURNN's process group gloo for CPU tensors, and checks the ranks before they connect.",
    needed_by='RETURNN before 2025-07-19 on torch 2.6 or later; any config with "nccl"; a host without NCCL',
    patches={"returnn.torch.distributed": _patch},
    cures=(
        KnownError(("No backend type associated with device type cpu",), "no backend for the CPU"),
        KnownError(("No backend type associated with device type cuda",), "mpi serves no CUDA tensors on torch 2.1"),
        KnownError(("doesn't have NCCL built in",), "torch has no NCCL"),
        KnownError(
            ("ProcessGroupNCCL is only supported with GPUs", "nccl2 requires at least one CUDA device"),
            "NCCL without a GPU",
        ),
        KnownError(("connectFullMesh failed",), "gloo cannot connect"),
        KnownError(("terminate called without an active exception",), "Python ended before gloo did", is_echo=True),
    ),
)
