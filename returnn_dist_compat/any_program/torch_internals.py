"""Subgroups and running groups from the inside: all that needs a private name of torch for them."""

from __future__ import annotations

import contextlib
import functools
import threading
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..backend.accelerator import keep_on_accelerator
from ..backend.torch_internals import (
    BUILDER,
    Creation,
    backends_of,
    hand_over,
    registered_gloo,
    timeouts,
)
from ..cluster.exchange import Store
from ..hooking.patching import Function, Patches, importers

_thread = threading.local()


def quieten_missing_nccl(patches: Patches) -> None:
    """Spare a build without NCCL its warning. We say the same, with what follows from it."""
    if getattr(c10d, "default_pg_nccl_timeout", True) is None:
        patches.replace(c10d, "default_pg_nccl_timeout", dist.default_pg_timeout)


def watch_new_groups(
    patches: Patches,
    handler: Callable[[Creation], None],
    after_split: Callable[[dist.ProcessGroup], None],
) -> None:
    """Pass each new group to `handler`, or to `after_split` if `split_group` made it."""

    def split(original: Function, *args: Any, **kwargs: Any) -> object:
        group = original(*args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            after_split(group)
        return group

    patches.wrap(c10d, BUILDER, functools.partial(hand_over, handler))
    # torch 2.0 has only the public function.
    new_group = "_new_group_with_tag" if hasattr(c10d, "_new_group_with_tag") else "new_group"
    for module in importers(c10d, new_group):
        patches.wrap(module, new_group, _note_named_backend)
    # It exists from torch 2.5. Device meshes use it where `device_id` was given.
    if hasattr(c10d, "split_group"):
        for module in importers(c10d, "split_group"):
            patches.wrap(module, "split_group", split)


def inherits_backend() -> bool:
    """Say whether the subgroup that is being built names no backend. The builder cannot tell."""
    return getattr(_thread, "inherits_backend", True)


def _note_named_backend(new_group: Function, *args: Any, **kwargs: Any) -> object:
    """Run `new_group`, and let `inherits_backend` know whether it named a backend."""
    _thread.inherits_backend = not any([*args[2:3], kwargs.get("backend")])
    try:
        return new_group(*args, **kwargs)
    finally:
        _thread.inherits_backend = True


def is_running(group: object) -> bool:
    """Say whether this is a process group that has not been destroyed."""
    return isinstance(group, dist.ProcessGroup) and group in c10d._world.pg_map


def store_of(group: dist.ProcessGroup) -> Store:
    """Return the store over which a group's ranks have met."""
    return c10d._world.pg_map[group][1]


def backends_with_gloo(group: dist.ProcessGroup) -> str:
    """Return the group's list of backends as it reads once gloo serves the CPU."""
    others = [f"{device}:{name}" for device, name in backends_of(group).items() if device != "cpu"]
    return ",".join(["cpu:gloo", *others])


def timeout_of(group: dist.ProcessGroup) -> timedelta:
    """Return the timeout that a group was started with."""
    if timeouts.get(group):
        return timeouts[group]
    for device in backends_of(group):
        with contextlib.suppress(AttributeError, RuntimeError):
            timeout: timedelta = group._get_backend(torch.device(device)).options._timeout
            if timeout:
                return timeout
    return dist.default_pg_timeout  # type: ignore[no-any-return]


def connect_gloo(group: dist.ProcessGroup, global_ranks: list[int], prefix: str) -> object:
    """Return a new gloo over the group's ranks. Every member has to call this."""
    store = dist.PrefixStore(f"cpu/{prefix}", store_of(group))
    gloo = dist.ProcessGroupGloo(store, group.rank(), group.size(), timeout=timeout_of(group))
    # Without its ranks, a split of the group segfaults.
    if hasattr(gloo.options, "global_ranks_in_group"):
        gloo.options.global_ranks_in_group = global_ranks
        gloo.options.group_name = group.group_name
    return gloo


def register_gloo(group: dist.ProcessGroup, gloo: object) -> None:
    """Let `gloo` serve the CPU tensors of a live group, and leave the rest as it is."""
    if registered_gloo(group) is None:
        names = [name for name in ("group_name", "group_desc") if hasattr(group, name)]
        labels = {name: getattr(group, name) for name in names}
        group._register_backend(torch.device("cpu"), dist.ProcessGroup.BackendType.GLOO, gloo)
        # torch keeps the labels in each backend, and reads them from any one.
        for name, value in labels.items():
            getattr(group, f"_set_{name}")(value)
    c10d._world.pg_backend_config[group] = backends_with_gloo(group)
    keep_on_accelerator(group)
