"""torch's process groups from the inside. What needs a private name of torch.distributed goes here."""

from __future__ import annotations

import contextlib
import inspect
import threading
from datetime import timedelta
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..cluster.exchange import Store
from ..core.patching import Function, Patches, Undo, for_groups, importers, intercepting, without_our_wrappers
from ..gloo.state import Role, state_of, states

_CPU = torch.device("cpu")
# Every group but a split one is built by this function, which its callers look up by name each time.
# So it is also reached by programs that imported `init_process_group` or `new_group` by name.
_BUILDER = "_new_process_group_helper"


class _ThisThread(threading.local):
    is_intercepted = False
    inherits_backend = True


_thread = _ThisThread()


def known_backends(wanted: Iterable[str]) -> dict[str, Sequence[str]]:
    """The backends that torch knows, with their devices, after it has looked for the `wanted` ones."""
    if hasattr(dist.Backend, "_ensure_backend_registered"):  # newer releases load plug-ins on first use
        for name in wanted:
            dist.Backend._ensure_backend_registered(name)
    devices = getattr(dist.Backend, "backend_capability", {})  # from torch 2.1
    names = {name.lower() for name in [*dist.Backend.backend_list, *dist.Backend._plugins]} - {"undefined"}
    return {name: devices.get(name, ("cpu", "cuda")) for name in names}


def other_accelerator() -> str | None:
    """Torch's default backend for this machine's accelerator, as "device:backend", unless that is CUDA."""
    if not hasattr(torch, "accelerator"):  # before torch 2.6
        return None
    device = torch._C._get_accelerator().type
    name = getattr(dist.Backend, "default_device_backend_map", {}).get(device, "gloo")
    return f"{device}:{name}" if device != "cuda" and name != "gloo" and torch.accelerator.is_available() else None


def is_torchs_own_init(function: Function) -> bool:
    return without_our_wrappers(function) is c10d.init_process_group


def let_mpi_serve_cuda(patches: Patches) -> None:
    """torch 2.1 registers MPI for the CPU alone, though a CUDA-aware MPI serves both."""
    devices = getattr(dist.Backend, "backend_capability", {}).get("mpi", ["cuda"])

    def add_cuda() -> Undo:
        devices.append("cuda")
        return lambda: devices.remove("cuda")

    if "cuda" not in devices:
        patches.add("mpi", add_cuda)


def quieten_missing_nccl(patches: Patches) -> None:
    """A build without NCCL warns when it looks up NCCL's timeout. We say the same, with what follows from it."""
    if getattr(c10d, "default_pg_nccl_timeout", True) is None:
        patches.replace(c10d, "default_pg_nccl_timeout", dist.default_pg_timeout)


class Creation:
    """A group that torch is about to build. A handler may change it, and then has to `build` it."""

    def __init__(self, builder: Function, *args: Any, **kwargs: Any) -> None:
        self._builder = builder
        self._call = inspect.signature(builder).bind(*args, **kwargs)
        given = self._call.arguments
        self.backend: str = given["backend"]
        self.inherits_backend = _thread.inherits_backend
        self.store: Store = given["store"]
        self.rank: int = given["group_rank"]
        self.size: int = given["group_size"]
        self.timeout: timedelta = given.get("timeout") or dist.default_pg_timeout
        self.is_default = not given["global_ranks_in_group"]
        self.global_ranks: list[int] = list(given["global_ranks_in_group"]) or list(range(self.size))
        self.result: object = None

    def build(self, backend: str, prefix: str | None = None) -> dist.ProcessGroup | None:
        """Returns None on a rank that is no member. `prefix` keeps the group away from an earlier attempt's keys."""
        given = self._call.arguments
        if backend == "gloo" != self.backend:  # NCCL's options mean nothing to it
            given.update({name: None for name in ("pg_options", "backend_options") if name in given})
        if backend != self.backend:
            given["backend"] = backend
        if prefix:
            given["store"] = dist.PrefixStore(prefix, self.store)
        self.result = self._builder(*self._call.args, **self._call.kwargs)
        group = self.result[0] if isinstance(self.result, tuple) else self.result  # no tuple in torch 2.0
        if not isinstance(group, dist.ProcessGroup):
            return None
        state_of(group).timeout = self.timeout
        return group


def _hand_over(handler: Callable[[Creation], None], builder: Function, *args: Any, **kwargs: Any) -> object:
    try:
        creation = Creation(builder, *args, **kwargs)
    except (KeyError, TypeError):  # a torch that builds groups in another way
        return builder(*args, **kwargs)
    handler(creation)
    return creation.result


@contextlib.contextmanager
def intercepting_creation(handler: Callable[[Creation], None]) -> Iterator[None]:
    """Inside the block, `handler` alone gets the groups that this thread builds."""
    with contextlib.ExitStack() as stack:
        if hasattr(c10d, _BUILDER):
            stack.enter_context(intercepting(c10d, _BUILDER, lambda *a, **kw: _hand_over(handler, *a, **kw)))
        _thread.is_intercepted = True
        stack.callback(setattr, _thread, "is_intercepted", False)
        yield


def watch_new_groups(
    patches: Patches, handler: Callable[[Creation], None], after_split: Callable[[dist.ProcessGroup], None]
) -> None:
    """Pass each new group to `handler`, or to `after_split` if `split_group` made it."""

    def build(original: Function, *args: Any, **kwargs: Any) -> object:
        if _thread.is_intercepted:
            return original(*args, **kwargs)
        return _hand_over(handler, original, *args, **kwargs)

    def split(original: Function, *args: Any, **kwargs: Any) -> object:
        group = original(*args, **kwargs)
        if isinstance(group, dist.ProcessGroup):
            after_split(group)
        return group

    patches.wrap(c10d, _BUILDER, build)
    new_group = "_new_group_with_tag" if hasattr(c10d, "_new_group_with_tag") else "new_group"  # torch 2.0
    for module in importers(c10d, new_group):
        patches.wrap(module, new_group, _note_named_backend)
    if hasattr(c10d, "split_group"):  # from torch 2.5; device meshes use it where `device_id` was given
        for module in importers(c10d, "split_group"):
            patches.wrap(module, "split_group", split)


def _note_named_backend(new_group: Function, *args: Any, **kwargs: Any) -> object:
    """The builder gets the world's backend in place of None, and so cannot tell."""
    _thread.inherits_backend = not (args[2] if len(args) > 2 else kwargs.get("backend"))
    try:
        return new_group(*args, **kwargs)
    finally:
        _thread.inherits_backend = True


def is_running(group: object) -> bool:
    return isinstance(group, dist.ProcessGroup) and group in c10d._world.pg_map


def store_of(group: dist.ProcessGroup) -> Store:
    store: Store = c10d._world.pg_map[group][1]
    return store


def backends_of(group: dist.ProcessGroup) -> dict[str, str]:
    """By device."""
    return dict(part.split(":") for part in c10d._world.pg_backend_config[group].split(",") if ":" in part)


def backends_with_gloo(group: dist.ProcessGroup) -> str:
    """The group's list of backends as it reads once gloo serves the CPU."""
    others = [f"{device}:{name}" for device, name in backends_of(group).items() if device != "cpu"]
    return ",".join(["cpu:gloo", *others])


def timeout_of(group: dist.ProcessGroup) -> timedelta:
    timeout = state_of(group).timeout
    for device in backends_of(group):
        with contextlib.suppress(AttributeError, RuntimeError):
            timeout = timeout or group._get_backend(torch.device(device)).options._timeout
    return timeout or dist.default_pg_timeout


def cpu_backend(group: dist.ProcessGroup) -> str | None:
    """The name of what serves the group's CPU tensors."""
    if type(group) is not dist.ProcessGroup:  # a plug-in that does its own dispatch
        return type(group).__name__
    name = backends_of(group).get("cpu") if _CPU in getattr(group, "_device_types", [_CPU]) else None
    return None if name == "nccl" else name  # torch 2.0 registers NCCL for the CPU, which it cannot serve


def registered_gloo(group: dist.ProcessGroup) -> object:
    """Also finds one that torch has split off our gloo along with the parent group, and has not listed."""
    was_split = _CPU in getattr(group, "_device_types", ()) and "cpu" not in backends_of(group)
    return group._get_backend(_CPU) if was_split or cpu_backend(group) == "gloo" else None


def connect_gloo(group: dist.ProcessGroup, global_ranks: list[int], prefix: str) -> object:
    """Every member has to call this."""
    store = dist.PrefixStore(f"cpu/{prefix}", store_of(group))
    gloo = dist.ProcessGroupGloo(store, group.rank(), group.size(), timeout=timeout_of(group))
    if hasattr(gloo.options, "global_ranks_in_group"):  # without them, a split of the group segfaults
        gloo.options.global_ranks_in_group = global_ranks
        gloo.options.group_name = group.group_name
    return gloo


def register_gloo(group: dist.ProcessGroup, gloo: object) -> None:
    """Let `gloo` serve the CPU tensors of a live group, and leave the rest as it is."""
    if registered_gloo(group) is None:
        labels = {name: getattr(group, name) for name in ("group_name", "group_desc") if hasattr(group, name)}
        group._register_backend(_CPU, dist.ProcessGroup.BackendType.GLOO, gloo)
        for name, value in labels.items():  # torch keeps them in each backend, and reads them from any one
            getattr(group, f"_set_{name}")(value)
    c10d._world.pg_backend_config[group] = backends_with_gloo(group)
    getattr(c10d._world, "pg_default_device", {}).pop(group, None)  # a cache in torch 2.1 to 2.5
    for name in ("_get_object_coll_device", "_get_pg_default_device"):
        if hasattr(c10d, name):
            for_groups.wrap(c10d, name, _stay_on_accelerator)


def _stay_on_accelerator(original: Function, group: dist.ProcessGroup | None = None) -> object:
    """Given gloo, torch would move `barrier()` and the object collectives to it, and no longer wait for the GPU."""
    choice = original(group)
    group = group or dist.group.WORLD
    if is_running(group) and group in states and states[group].role is Role.ADDED:
        for device in backends_of(group):
            if device != "cpu" and hasattr(torch, device) and getattr(torch, device).is_available():
                return type(choice)(device)
    return choice
