"""Steer the `init_process_group` call inside RETURNN's `DistributedContext.__init__`."""

from __future__ import annotations

import os
import sys
from typing import Any, Callable

from .. import workers
from .._patching import replace, until_uninstall, wrap, wrapped
from .._report import warn_once
from ..backend import check_engine


def patch_context(module: Any) -> None:
    context = module.DistributedContext
    wrap(context, "__init__", _construct)
    if hasattr(context, "_check_no_unknown_opts"):
        wrap(context, "_check_no_unknown_opts", _count_backend_as_read)
    if hasattr(module, "ddp_train_forward_ctx"):
        # Until 2023-11-28 RETURNN has its own copy of torch 2.0's DDP.forward. It counts the steps in an attribute
        # that torch 2.1 dropped, and that nothing reads.
        from torch.nn.parallel import DistributedDataParallel as DDP

        until_uninstall(DDP, "num_iterations", lambda: replace(DDP, "num_iterations", 0))


def patch_engine_choice(module: Any) -> None:
    if hasattr(getattr(module, "BackendEngine", None), "select_engine"):
        wrap(module.BackendEngine, "select_engine", _explain_unknown_engine)


def _construct(original: Callable[..., None], context: Any, *args: Any, **kwargs: Any) -> None:
    import torch.distributed as dist

    if not dist.is_available():
        return original(context, *args, **kwargs)
    inherited = workers.inherited_place()
    if inherited:
        return _construct_in_worker(lambda: original(context, *args, **kwargs), *inherited)
    from .. import cpu_backend, start

    caller = sys._getframe(2)
    started_before, steered = dist.is_initialized(), False

    def steer(init: Callable[..., None], backend: object = None, *args: Any, **kwargs: Any) -> None:
        nonlocal steered
        steered = True
        config = _find_config(caller.f_locals.get("config"))
        if config:
            check_engine(config.value("backend", None))
        # RETURNN reads these itself, but only after every peer has arrived.
        needs = [name for name in ("LOCAL_RANK", "LOCAL_WORLD_SIZE") if name in _constants(original)]
        device = os.environ.get("PT_DEVICE") or (str(config.value("device", None)) if config else None)
        start.start_group(init, backend, *args, device=device, also_needs=needs, **kwargs)

    with wrapped(dist, "init_process_group", steer):
        original(context, *args, **kwargs)
    workers.pass_on_hook()
    if steered and dist.is_initialized() and "_RETURNN_TORCH_DISTRIBUTED_INIT_INFO" not in os.environ:
        workers.pass_on_place(dist.get_rank(), dist.get_world_size())
    if dist.is_initialized() and not (steered or started_before):
        warn_once("this RETURNN starts its process group in a new way, so its choice of backend stands")
    if dist.is_initialized():
        cpu_backend.provide(dist.group.WORLD, optional=True)


def _construct_in_worker(construct: Callable[[], None], rank: int, size: int) -> None:
    """Before 1.20250221, a data worker that wants its rank joins the group as that rank again, and gloo hangs."""
    import torch.distributed as dist

    with wrapped(dist, "init_process_group", lambda *_, **__: None):
        with wrapped(dist, "get_rank", lambda *_: rank), wrapped(dist, "get_world_size", lambda *_: size):
            construct()


def _find_config(callers: Any) -> Any:
    """From 2023-11-29 the constructor gets the options alone. `get_ctx`, which calls it, has the config."""
    from returnn.config import Config, get_global_config

    return callers if isinstance(callers, Config) else get_global_config(raise_exception=False)


def _constants(function: Any) -> tuple[object, ...]:
    return getattr(getattr(function, "__code__", None), "co_consts", ())


def _count_backend_as_read(original: Callable[..., None], context: Any, *args: Any, **kwargs: Any) -> None:
    # RETURNN 1.20250221 to 1.20250717: data workers skip init, never read the key, and die of an "unread" option.
    getattr(context, "_opts", {}).get("backend")
    original(context, *args, **kwargs)


def _explain_unknown_engine(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    try:
        original(*args, **kwargs)
    except KeyError as error:
        check_engine(error.args[0] if error.args else None)
        raise
