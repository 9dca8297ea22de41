"""The one wrapper of RETURNN's `DistributedContext.__init__`, which starts the process group."""

from __future__ import annotations

import contextvars
import importlib
import os
import sys
from datetime import timedelta
from typing import Any

from ..cluster import configs, rank_env
from ..cluster.libuv import with_or_without_libuv
from ..cluster.variables import has_launcher, require_variables
from ..hooking import settings
from ..hooking.patching import Function, Patches, failing_open, intercepting
from ..hooking.record import is_on
from ..hooking.report import acted, warn_once
from . import data_workers, host, mapping

# From 2023-11-29 the constructor gets the options alone. `get_ctx`, which calls it, has the config.
_given_config: contextvars.ContextVar[object] = contextvars.ContextVar("config", default=None)


def construct(original: Function, context: object, *args: Any, **kwargs: Any) -> None:
    """Start RETURNN's group. Each step belongs to the fix that it names, and is skipped with it."""
    import torch.distributed as dist

    if not dist.is_available():
        original(context, *args, **kwargs)
        return
    from . import accelerator, group, torch_internals  # `patch` has loaded them

    # 1. A data worker only wants to know its parent's rank, and must not join the group again.
    parent = data_workers.parent_rank()
    if parent and is_on("data_workers"):
        with data_workers.answering_for(parent):
            original(context, *args, **kwargs)
        return

    # 2. RETURNN reads the variables that torchrun sets. Under srun or mpirun, derive them.
    # Whoever else has wrapped torch's init may have a rendezvous of their own.
    given = [*args, *kwargs.values(), _given_config.get()]
    has_stock_init = torch_internals.is_torchs_own_init(dist.init_process_group)
    if is_on("launchers") and has_stock_init and has_launcher():
        _derive_variables(given, is_running=dist.is_initialized())

    was_steered = dist.is_initialized()

    def init_process_group(
        init: Function, backend: object = None, *args: Any, **kwargs: Any
    ) -> None:
        nonlocal was_steered
        was_steered = True

        # 3. The timeout. RETURNN's own option for it, from 2026-06-07, would change the hash.
        if is_on("timeout") and (seconds := settings.timeout_in_seconds()):
            kwargs["timeout"] = timedelta(seconds=seconds)
            group.give_timeout_to_later_groups(kwargs["timeout"])
            acted("timeout", f"the process groups wait for {seconds:g} seconds")
        if not is_on("backend"):
            init(backend, *args, **kwargs)
            return

        # 4. The mapping: no backend, or "nccl", becomes "cpu:gloo,cuda:nccl".
        choice = host.choose_for_config(backend, _find_config(given))
        if has_stock_init and choice.backend not in ("mpi", "fake") and not args:
            require_variables(kwargs)
        this_host = host.this_host(backend)
        refusal = mapping.lost_gpus(choice, this_host)
        fix = "backend" if mapping.differs_from_stock(backend, choice, this_host) else None
        group.announce(f"rank {os.environ.get('RANK', '?')}", backend, choice, refusal, fix)

        # 5. The preflight check. It needs torch's store, so it runs inside the init.
        with group.preflight_check(choice, refusal):
            # 6. The init.
            with intercepting(dist.TCPStore, "__init__", with_or_without_libuv):
                init(choice.backend, *args, **kwargs)

        # 7. What "nccl" would have run on NCCL stays there: `barrier()` and the object collectives.
        if mapping.adds_gloo(settings.forced_backend() or backend, choice, this_host):
            with failing_open("cannot keep barrier() on NCCL with this torch"):
                accelerator.keep_world_on_accelerator()

    with intercepting(dist, "init_process_group", init_process_group):
        original(context, *args, **kwargs)
    if not dist.is_initialized():
        return
    if is_on("data_workers"):
        data_workers.pass_on(dist.get_rank(), dist.get_world_size())
    if is_on("backend") and not was_steered:
        warn_once(
            "this RETURNN starts its process group in a new way, so its choice of backend stands"
        )
    if is_on("backend"):
        with failing_open("cannot see the backends of this torch's groups"):
            if not torch_internals.cpu_backend(dist.group.WORLD):
                _add_gloo_afterwards()


def _add_gloo_afterwards() -> None:
    """Treat a group that has started past our wrapper as that of any other program."""
    import torch.distributed as dist

    groups = importlib.import_module("..any_program.groups", __package__)
    groups.warn_of(groups.add_gloo_to_running_group(dist.group.WORLD), dist.get_rank())


def _derive_variables(given: list[object], is_running: bool) -> None:
    """Set torchrun's variables from srun's or mpirun's. `given` are the constructor's arguments."""
    backend = settings.forced_backend()
    for value in given:
        if isinstance(value, dict) and not backend:
            backend = str(value.get("backend"))
    configs.refuse_if_read_too_early()
    rank_env.export_all(must_meet=backend.strip().lower() != "mpi" and not is_running)


def _find_config(candidates: list[object]) -> Any:
    """Return RETURNN's config from among the constructor's arguments, or else the global one."""
    module = sys.modules.get("returnn.config")
    if module is None:
        return None
    for value in candidates:
        if isinstance(value, module.Config):
            return value
    return module.get_global_config(raise_exception=False)


def patch(module: Any, patches: Patches) -> None:
    """Wrap the constructor in RETURNN's `torch/distributed.py`."""
    dist = sys.modules.get("torch.distributed")
    if dist and dist.is_available():  # load now, as the package may be gone when the group starts
        from . import accelerator, group  # noqa: F401

    def note_config(get_ctx: Function, config: object = None) -> object:
        before = _given_config.set(config)
        try:
            return get_ctx(config)
        finally:
            _given_config.reset(before)
            if getattr(module, "_is_set_up", False) and module.get_ctx is ours:
                patches.replace(module, "get_ctx", get_ctx)  # some RETURNN calls it in every step

    patches.wrap(module.DistributedContext, "__init__", construct)
    if hasattr(module, "get_ctx"):
        patches.wrap(module, "get_ctx", note_config)
        ours = module.get_ctx
    if is_on("data_workers"):
        data_workers.patch(module.DistributedContext, patches)


def patch_engine_choice(module: Any, patches: Patches) -> None:
    """Explain the error where a config has mixed up its two keys named `backend`."""

    def select_engine(original: Function, *args: Any, **kwargs: Any) -> None:
        try:
            original(*args, **kwargs)
        except KeyError as error:
            for key in error.args[:1]:
                mapping.check_engine(key)
            raise

    if hasattr(getattr(module, "BackendEngine", None), "select_engine"):  # MiniReturnn has none
        patches.wrap(module.BackendEngine, "select_engine", select_engine)
