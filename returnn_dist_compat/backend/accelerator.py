"""Keep `barrier()` and the object collectives on NCCL, in a group to which we have added gloo.

torch sends them over the CPU wherever a group has a backend for it. A barrier there does not wait
for the GPU. So a group that would have had NCCL alone is marked, and torch is told "cuda" for it.
"""

from __future__ import annotations

import weakref
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

from ..hooking.patching import Function, Patches, Undo, importers, until_uninstall, version_of
from .torch_internals import backends_of

# The names under which torch 2.0, 2.1 to 2.5, and later ones choose the device for such a call.
_CHOOSERS = ("_get_pg_device", "_get_pg_default_device", "_get_object_coll_device")
_marked: weakref.WeakSet[dist.ProcessGroup] = weakref.WeakSet()


def keep_on_accelerator(group: dist.ProcessGroup) -> None:
    """Mark one group."""
    _marked.add(group)
    getattr(c10d._world, "pg_default_device", {}).pop(group, None)  # a cache in torch 2.1 to 2.5
    for name in _CHOOSERS:
        if hasattr(c10d, name):
            until_uninstall.wrap(c10d, name, _choose_device)


def keep_world_on_accelerator() -> None:
    """Mark a default group named "cpu:gloo,cuda:nccl", and each group that inherits that name."""
    keep_on_accelerator(dist.group.WORLD)
    until_uninstall.add("a group's own barrier", _patch_barrier_method)
    if version_of("torch") < (2, 1):
        for module in importers(c10d, "barrier"):
            until_uninstall.wrap(module, "barrier", _barrier_of_torch_2_0)
    for name, wrapper in (("new_group", _new_group), ("split_group", _split_group)):
        for module in importers(c10d, name) if hasattr(c10d, name) else ():
            until_uninstall.wrap(module, name, wrapper)


def _new_group(original: Function, *args: Any, **kwargs: Any) -> object:
    """Mark a new group too, unless it names a backend of its own."""
    group = original(*args, **kwargs)
    if not any([*args[2:3], kwargs.get("backend")]):
        _inherit(group, dist.group.WORLD)
    return group


def _split_group(original: Function, parent_pg: Any = None, *args: Any, **kwargs: Any) -> object:
    group = original(parent_pg, *args, **kwargs)
    _inherit(group, parent_pg or dist.group.WORLD)
    return group


def _inherit(group: object, parent: dist.ProcessGroup) -> None:
    """Mark a group if its parent is marked."""
    if isinstance(group, dist.ProcessGroup) and parent in _marked:  # a rank may be no member
        keep_on_accelerator(group)


def _accelerator_of(group: dist.ProcessGroup | None) -> str | None:
    """Return a device such as "cuda", if the group is marked and still running."""
    group = dist.group.WORLD if group is None else group
    if group in _marked and group in c10d._world.pg_map:
        for device in backends_of(group):
            if device != "cpu" and hasattr(torch, device) and getattr(torch, device).is_available():
                return device
    return None


def _choose_device(original: Function, group: dist.ProcessGroup | None = None) -> object:
    """Answer torch's question on which device a barrier or an object collective runs."""
    choice = original(group)  # a `torch.device`, or from torch 2.6 a string
    accelerator = _accelerator_of(group)
    return choice if accelerator is None else type(choice)(accelerator)


def _patch_barrier_method() -> Undo:
    """Serve a barrier that names no device. torch goes by the group's name there."""
    original = dist.ProcessGroup.barrier

    # By this name pybind11 sees that a Python subclass's own method is calling its base.
    def barrier(group: dist.ProcessGroup, *args: Any, **kwargs: Any) -> object:
        options = [*args, *kwargs.values(), c10d.BarrierOptions()][0]
        accelerator = _accelerator_of(group)
        if accelerator and isinstance(options, c10d.BarrierOptions):
            if getattr(options, "device", None) is None:
                return group._get_backend(torch.device(accelerator)).barrier(options)
        return original(group, *args, **kwargs)

    patches = Patches()
    patches.replace(dist.ProcessGroup, "barrier", barrier)
    return patches.undo


def _barrier_of_torch_2_0(
    original: Function, group: Any = None, async_op: bool = False, device_ids: Any = None
) -> object:
    """Accept `device_ids`, which that torch refuses unless the group's name is "nccl"."""
    if device_ids is None or _accelerator_of(group) is None:
        return original(group, async_op, device_ids)
    options = c10d.BarrierOptions()
    options.device_ids = device_ids
    work = (dist.group.WORLD if group is None else group).barrier(options)
    if async_op:
        return work
    work.wait()
    return None
