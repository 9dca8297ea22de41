"""`RETURNN_DIST_COMPAT=all`: the same care for the process groups of any program.

Unlike RETURNN's, such a group keeps its name, timeout and options: torch builds it as asked, and gloo comes after.
"""

from __future__ import annotations

import os
from typing import Any, Callable

import torch.distributed as dist

from .. import collectives, cpu_backend, groups, preflight, start
from .._patching import holders, wrap
from .._report import warn, warn_once
from ..backend import Choice, Fallback, choose
from ..host import override, probe, resolve_backend, torch_version


def patch_torch(_: Any) -> None:
    groups.let_mpi_serve_cuda()
    groups.quieten_missing_nccl()
    groups.on_new_groups(_create, _look_after)


def patch_lightning(module: Any) -> None:
    name = "_get_default_process_group_backend_for_device"
    for holder in holders(module, name):
        wrap(holder, name, _default_backend)


def _default_backend(original: Callable[..., str], *args: Any, **kwargs: Any) -> str:
    # As when Lightning still read this variable, a strategy's own `process_group_backend` comes first.
    return os.environ.get("PL_TORCH_DISTRIBUTED_BACKEND", "").strip().lower() or original(*args, **kwargs)


def _create(creation: groups.Creation) -> None:
    requested, world = creation.backend, dist.group.WORLD
    forced = override().lower() if creation.is_default and requested not in ("mpi", "fake") else ""
    host = probe(requested)
    if not creation.is_default and "nccl" in groups.backends_of(world).values():
        host = host._replace(has_gpu=lambda: True)  # what the world has on NCCL never leaves it
    try:
        choice = resolve_backend(requested) if forced else choose(requested, host)
    except ValueError:
        if forced:
            raise
        creation.run()  # for torch to judge
        return
    if forced or choice.backend == "gloo":
        creation.use(choice.backend if choice.backend == "gloo" or ":" in forced else forced)
    in_place_of_nccl = creation.backend == "gloo" and "nccl" in requested

    if creation.is_default:
        group = _create_default(creation, None if requested == "undefined" else requested, choice)
    else:
        if groups.name_of(world) == "gloo" and collectives.is_guarded(world):  # a name that the subgroup inherits
            in_place_of_nccl = creation.backend == "gloo"
        elif isinstance(choice, Fallback):
            warn_once(f"a subgroup asked for {requested!r}, and uses 'gloo': {choice.reason}")
        group = creation.run()
        _look_after(group)
    if group and (in_place_of_nccl or (creation.backend != "gloo" and groups.cpu_backend(group) == "gloo")):
        collectives.guard(group, cuda_too=in_place_of_nccl)


def _create_default(creation: groups.Creation, requested: str | None, choice: Choice) -> Any:
    if not choice.backend.startswith(("gloo", "cpu:gloo,")):
        return creation.run()
    if "gloo" in creation.backend or (creation.backend == "undefined" and torch_version() < (2, 6)):
        changed = requested is not None and creation.backend != requested
        if changed:
            start.announce(creation.rank, requested, choice)
        # Where torch would have failed at once, this rank must not wait for a peer that does have NCCL.
        return start.connect(creation, choice, on_one_host_too=changed)

    token = preflight.check(creation.store, creation.rank, creation.size, choice, creation.timeout, optional=True)
    group = creation.run()
    if not token:
        warn(f"rank {creation.rank} goes on without a backend for CPU tensors")
    elif group and not groups.cpu_backend(group):
        start.announce(creation.rank, requested, choice)
        cpu_backend.extend(group, token, is_default=True)
    return group


def _look_after(subgroup: Any) -> None:
    cpu_backend.follow(subgroup)
    if subgroup and groups.cpu_backend(dist.group.WORLD):  # such as an NCCL subgroup of a gloo world
        cpu_backend.provide(subgroup, optional=True)
