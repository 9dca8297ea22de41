"""Add gloo to groups that were started without a backend for the CPU."""

from __future__ import annotations

from typing import Any

import torch.distributed as dist

from . import groups
from ._report import warn
from .backend import Choice

_token = ""  # the prefix that the ranks of the default group agreed on, which keeps its subgroups' keys fresh too


def ensure_cpu_backend(group: Any = None) -> None:
    """Add gloo for CPU tensors to a group that is running, by default the world, and leave its NCCL alone.

    Every rank calls this. It does nothing where the CPU is served. If the group is the world, the groups that are
    made later get gloo as well.
    """
    if not dist.is_initialized():
        raise RuntimeError("ensure_cpu_backend() needs a running group. Call init_process_group() first.")
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return
    group = dist.group.WORLD if group is None else group
    if not groups.is_running(group):
        raise ValueError(f"ensure_cpu_backend() needs a running process group, but got {group!r}.")
    provide(group, optional=False)


def provide(group: Any, optional: bool) -> None:
    """With `optional`, a group that cannot get gloo is left as it is, with a warning."""
    if groups.cpu_backend(group):
        return
    from . import preflight

    token = None
    if dist.is_gloo_available():
        choice = Choice(f"cpu:gloo,{groups.name_of(group)}", "the group was started so")
        token = preflight.check(
            groups.store_of(group), group.rank(), group.size(), choice, groups.timeout_of(group), optional
        )
    if token:
        extend(group, token, is_default=group is dist.group.WORLD)
        if group is dist.group.WORLD:
            groups.on_new_groups(_create_and_follow, follow)
    elif optional:
        warn(f"rank {dist.get_rank()} goes on without a backend for CPU tensors")
    else:
        why = "not every rank called it in time" if dist.is_gloo_available() else "this torch has no gloo"
        raise RuntimeError(f"ensure_cpu_backend() cannot add gloo: {why}.")


def extend(group: Any, token: str, is_default: bool = False) -> None:
    global _token
    from . import collectives, preflight

    try:
        groups.add_gloo(group, token)
    except RuntimeError as error:
        raise RuntimeError(
            f"returnn_dist_compat tried to add gloo for CPU tensors, and gloo could not connect: {error}\n"
            f"Set GLOO_SOCKET_IFNAME to an interface that all hosts share. {preflight.WAY_OUT}"
        ) from error
    collectives.guard(group)
    if is_default:
        _token = token


def follow(subgroup: Any) -> None:
    """Give a new subgroup gloo, if the default group got it from us."""
    if subgroup and dist.is_initialized() and dist.group.WORLD in groups.extended and not groups.cpu_backend(subgroup):
        extend(subgroup, _token)


def _create_and_follow(creation: groups.Creation) -> None:
    follow(creation.run())
