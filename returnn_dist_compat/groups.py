"""torch's process groups from the inside. What needs a private name of torch.distributed goes here."""

from __future__ import annotations

import atexit
import contextlib
import inspect
import threading
import time
import weakref
from datetime import timedelta
from typing import Any, Callable, Iterable, Iterator, Sequence

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ._patching import holders, replace, until_uninstall, wrap, wrapped

_CPU = torch.device("cpu")
# Every group but a split one is built by this function, which its callers look up by name each time.
# So it is also reached by programs that imported `init_process_group` or `new_group` by name.
_BUILDER = "_new_process_group_helper"
_steering = threading.local()

extended: weakref.WeakSet[Any] = weakref.WeakSet()  # the groups that got gloo from us after their start
# Up to torch 2.7 a group frees its gloo with the GIL held, and can deadlock with gloo's threads.
# A gloo that is held here is freed just after its group, and without the GIL.
_gloo_of: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
_timeout_of: weakref.WeakKeyDictionary[Any, timedelta] = weakref.WeakKeyDictionary()


@atexit.register
def _let_gloo_finish() -> None:
    """gloo's threads take the GIL to free a collective's tensors, just after it has returned. If Python is shutting
    down by then, the process aborts. torch has no way to wait for them."""
    if _gloo_of:
        time.sleep(0.1)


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


def let_mpi_serve_cuda() -> None:
    """torch 2.1 registers MPI for the CPU alone, though a CUDA-aware MPI serves both."""
    devices = getattr(dist.Backend, "backend_capability", {})
    if "cuda" not in devices.get("mpi", ["cuda"]):
        devices["mpi"].append("cuda")
        until_uninstall(dist.Backend, "mpi", lambda: lambda: devices["mpi"].remove("cuda"))


class Creation:
    """A group that torch is about to build. A handler may change it, and then has to `run` it."""

    def __init__(self, build: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        self._build = build
        self._call = inspect.signature(build).bind(*args, **kwargs)
        given = self._call.arguments
        self.backend: str = given["backend"]
        self.store = given["store"]
        self.rank: int = given["group_rank"]
        self.size: int = given["group_size"]
        self.timeout: timedelta = given.get("timeout") or dist.default_pg_timeout
        self.is_default = not given["global_ranks_in_group"]
        self.result: Any = None

    def use(self, backend: str) -> None:
        given = self._call.arguments
        given["backend"] = self.backend = backend
        if backend == "gloo":  # NCCL's options mean nothing to it
            given.update({name: None for name in ("pg_options", "backend_options") if name in given})

    def meet(self, token: str | None) -> None:
        """Connect under a prefix that all ranks agreed on, away from the addresses of an earlier attempt."""
        if token:
            self._call.arguments["store"] = dist.PrefixStore(token, self.store)

    def run(self) -> Any:
        """Returns the group, or None on a rank that is no member."""
        self.result = self._build(*self._call.args, **self._call.kwargs)
        group = _member(self.result[0] if isinstance(self.result, tuple) else self.result)  # no tuple in torch 2.0
        if group:
            _timeout_of[group] = self.timeout
            if cpu_backend(group) == "gloo":
                _gloo_of[group] = group._get_backend(_CPU)
        return group


def _member(group: Any) -> Any:
    return group if isinstance(group, dist.ProcessGroup) else None


def _through(handle: Callable[[Creation], object], build: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        creation = Creation(build, *args, **kwargs)
    except (KeyError, TypeError):  # a torch that builds groups in another way
        return build(*args, **kwargs)
    handle(creation)
    return creation.result


@contextlib.contextmanager
def during_creation(handle: Callable[[Creation], object]) -> Iterator[None]:
    """Inside the block, `handle` alone looks after the groups that this thread builds."""
    with contextlib.ExitStack() as stack:
        if hasattr(c10d, _BUILDER):
            stack.enter_context(wrapped(c10d, _BUILDER, lambda *args, **kwargs: _through(handle, *args, **kwargs)))
        _steering.active = True
        stack.callback(setattr, _steering, "active", False)
        yield


def on_new_groups(handle: Callable[[Creation], object], after_split: Callable[[Any], None]) -> None:
    """Until `uninstall()`, pass each new group to `handle`, or to `after_split` if `split_group` made it."""

    def build(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if getattr(_steering, "active", False):
            return original(*args, **kwargs)
        return _through(handle, original, *args, **kwargs)

    def split(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        group = original(*args, **kwargs)
        if _member(group):
            after_split(group)
        return group

    wrap(c10d, _BUILDER, build, tag=handle)
    if hasattr(c10d, "split_group"):  # from torch 2.5; device meshes use it where `device_id` was given
        for module in holders(c10d, "split_group"):
            wrap(module, "split_group", split, tag=handle)


def is_running(group: Any) -> bool:
    return isinstance(group, dist.ProcessGroup) and group in c10d._world.pg_map


def name_of(group: Any) -> str:
    return str(c10d._world.pg_map[group][0])


def store_of(group: Any) -> Any:
    return c10d._world.pg_map[group][1]


def backends_of(group: Any) -> dict[str, str]:
    return dict(part.split(":") for part in c10d._world.pg_backend_config[group].split(",") if ":" in part)


def timeout_of(group: Any) -> timedelta:
    if group in _timeout_of:
        return _timeout_of[group]
    for device in backends_of(group):
        with contextlib.suppress(AttributeError, RuntimeError):
            timeout = group._get_backend(torch.device(device)).options._timeout
            if isinstance(timeout, timedelta):
                return timeout
    return dist.default_pg_timeout  # type: ignore[no-any-return]


def cpu_backend(group: Any) -> str | None:
    """The name of what serves the group's CPU tensors."""
    if type(group) is not dist.ProcessGroup:  # a plug-in that does its own dispatch
        return type(group).__name__
    name = backends_of(group).get("cpu") if _CPU in getattr(group, "_device_types", [_CPU]) else None
    return None if name == "nccl" else name  # torch 2.0 registers NCCL for the CPU, which it cannot serve


def add_gloo(group: Any, token: str) -> None:
    """Give a live group gloo for the CPU, and leave the rest as it is. Every member has to call this."""
    if _CPU in getattr(group, "_device_types", ()) and backends_of(group).get("cpu") != "nccl":
        gloo = group._get_backend(_CPU)  # torch has split our gloo along with the parent group
    else:
        store = dist.PrefixStore(f"cpu/{token}", store_of(group))
        gloo = dist.ProcessGroupGloo(store, group.rank(), group.size(), timeout=timeout_of(group))
        labels = {name: getattr(group, name) for name in ("group_name", "group_desc") if hasattr(group, name)}
        if hasattr(gloo.options, "global_ranks_in_group"):  # for splits and the flight recorder
            gloo.options.global_ranks_in_group = list(c10d._world.pg_group_ranks.get(group, ()))
            gloo.options.group_name = labels["group_name"]
        group._register_backend(_CPU, dist.ProcessGroup.BackendType.GLOO, gloo)
        for name, value in labels.items():  # torch keeps them in each backend, and reads them from any one
            getattr(group, f"_set_{name}")(value)
    others = [f"{device}:{name}" for device, name in backends_of(group).items() if device != "cpu"]
    c10d._world.pg_backend_config[group] = ",".join(["cpu:gloo", *others])
    getattr(c10d._world, "pg_default_device", {}).pop(group, None)  # a cache in torch 2.1 to 2.5
    _gloo_of[group] = gloo
    extended.add(group)
    for name in ("_get_object_coll_device", "_get_pg_default_device"):
        if hasattr(c10d, name):
            wrap(c10d, name, _stay_on_accelerator)


def _stay_on_accelerator(original: Callable[..., Any], group: Any = None) -> Any:
    """Given gloo, torch would move `barrier()` and the object collectives to it, and no longer wait for the GPU."""
    choice = original(group)
    group = group or dist.group.WORLD
    if is_running(group) and group in extended:
        for device in backends_of(group):
            if device != "cpu" and hasattr(torch, device) and getattr(torch, device).is_available():
                return type(choice)(device)
    return choice


def quieten_missing_nccl() -> None:
    """A build without NCCL warns when it looks up NCCL's timeout. We say the same, with what follows from it."""
    if getattr(c10d, "default_pg_nccl_timeout", True) is None:
        until_uninstall(c10d, "timeout", lambda: replace(c10d, "default_pg_nccl_timeout", dist.default_pg_timeout))
