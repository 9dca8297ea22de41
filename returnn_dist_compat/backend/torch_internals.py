"""The default process group from the inside: all that needs a private name of torch for it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import weakref
from datetime import timedelta
from typing import Any, Callable, ContextManager, Iterable, Sequence

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..cluster.exchange import Store
from ..hooking.patching import Function, Patches, Undo, intercepting, originals

_CPU = torch.device("cpu")
# Every group but a split one is built by this function, which its callers look up by name each
# time. So it is also reached by programs that imported `init_process_group` or `new_group` by name.
BUILDER = "_new_process_group_helper"

timeouts: weakref.WeakKeyDictionary[object, timedelta] = weakref.WeakKeyDictionary()  # by group
_thread = threading.local()


def known_backends(wanted: Iterable[str]) -> dict[str, Sequence[str]]:
    """Return the backends that torch knows, with their devices, after a look for the `wanted`."""
    # Newer releases load plug-ins on first use.
    if hasattr(dist.Backend, "_ensure_backend_registered"):
        for name in wanted:
            dist.Backend._ensure_backend_registered(name)
    devices = getattr(dist.Backend, "backend_capability", {})  # from torch 2.1
    names = map(str.lower, [*dist.Backend.backend_list, *getattr(dist.Backend, "_plugins", ())])
    return {name: devices.get(name, ("cpu", "cuda")) for name in names if name != "undefined"}


def other_accelerator() -> str | None:
    """Return torch's default for an accelerator other than CUDA, as "device:backend"."""
    if not hasattr(torch, "accelerator") or not hasattr(torch._C, "_get_accelerator"):
        return None  # torch before 2.6 has no such default
    device = torch._C._get_accelerator().type
    name = getattr(dist.Backend, "default_device_backend_map", {}).get(device, "gloo")
    if device == "cuda" or name == "gloo" or not torch.accelerator.is_available():
        return None
    return f"{device}:{name}"


def is_torchs_own_init(function: Function) -> bool:
    """Say whether this is torch's `init_process_group`, with no wrapper but ours around it."""
    while function in originals:
        function = originals[function]
    return function is c10d.init_process_group


def let_mpi_serve_cuda(patches: Patches) -> None:
    """Register MPI for CUDA too. torch 2.1 does not, though a CUDA-aware MPI serves both."""
    devices = getattr(dist.Backend, "backend_capability", {}).get("mpi", ["cuda"])

    def add_cuda() -> Undo:
        devices.append("cuda")
        return lambda: devices.remove("cuda")

    if "cuda" not in devices:
        patches.add("mpi", add_cuda)


class Creation:
    """A group that torch is about to build. A handler may change it, and then has to `build` it."""

    def __init__(self, builder: Function, *args: Any, **kwargs: Any) -> None:
        self._builder = builder
        self._call = inspect.signature(builder).bind(*args, **kwargs)
        given = self._call.arguments
        self.backend: str = given["backend"]
        self.store: Store = given["store"]
        self.rank: int = given["group_rank"]
        self.size: int = given["group_size"]
        self.timeout: timedelta = given.get("timeout") or dist.default_pg_timeout
        self.is_default = not given["global_ranks_in_group"]
        self.global_ranks: list[int] = list(given["global_ranks_in_group"] or range(self.size))
        self.result: object = None

    def build(self, backend: str, prefix: str | None = None) -> dist.ProcessGroup | None:
        """Build the group, and return it unless this rank is no member.

        `prefix` keeps the group away from an earlier attempt's keys.
        """
        given = self._call.arguments
        if backend == "gloo" and self.backend != "gloo":  # NCCL's options mean nothing to it
            for name in given.keys() & {"pg_options", "backend_options"}:
                given[name] = None
        if backend != self.backend:
            given["backend"] = backend
        if prefix:
            given["store"] = dist.PrefixStore(prefix, self.store)
        self.result = self._builder(*self._call.args, **self._call.kwargs)
        # From torch 2.1, the builder returns the group with its store.
        group = self.result[0] if isinstance(self.result, tuple) else self.result
        if not isinstance(group, dist.ProcessGroup):
            return None
        timeouts[group] = self.timeout
        return group


def hand_over(
    handler: Callable[[Creation], object], builder: Function, *args: Any, **kwargs: Any
) -> object:
    """Let `handler` build the group. Of two nested handlers, the outer one decides."""
    if getattr(_thread, "is_handled", False):
        return builder(*args, **kwargs)
    try:
        creation = Creation(builder, *args, **kwargs)
    except (KeyError, TypeError):  # a torch that builds groups in another way
        return builder(*args, **kwargs)
    _thread.is_handled = True
    try:
        handler(creation)
    finally:
        _thread.is_handled = False
    return creation.result


def intercepting_creation(handler: Callable[[Creation], object]) -> ContextManager[None]:
    """Let `handler` build the groups that this thread makes inside the block."""
    if not hasattr(c10d, BUILDER):
        return contextlib.nullcontext()
    return intercepting(c10d, BUILDER, functools.partial(hand_over, handler))


def backends_of(group: dist.ProcessGroup) -> dict[str, str]:
    """Return the names of a group's backends, by device."""
    parts = c10d._world.pg_backend_config[group].split(",")
    return dict(part.split(":") for part in parts if ":" in part)


def cpu_backend(group: dist.ProcessGroup) -> str | None:
    """Return the name of what serves the group's CPU tensors."""
    if type(group) is not dist.ProcessGroup:  # a plug-in that does its own dispatch
        return type(group).__name__
    if _CPU not in getattr(group, "_device_types", [_CPU]):
        return None
    name = backends_of(group).get("cpu")
    if name == "nccl":  # torch 2.0 registers NCCL for the CPU, which it cannot serve
        return None
    return name


def registered_gloo(group: dist.ProcessGroup) -> object:
    """Return a group's gloo, also one that torch has split off with the group, and not listed."""
    was_split = _CPU in getattr(group, "_device_types", ()) and "cpu" not in backends_of(group)
    if was_split or cpu_backend(group) == "gloo":
        return group._get_backend(_CPU)
    return None
