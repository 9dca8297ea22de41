"""Apply a plan: start a process group for RETURNN, or for any program."""

from __future__ import annotations

import contextlib
import os
from typing import Any

import torch.distributed as dist

from ..cluster import check, launchers
from ..cluster.check import Status
from ..cluster.exchange import Exchange
from ..core import settings
from ..core.mapping import Fallback
from ..core.patching import Function, for_groups
from ..core.report import say, warn, warn_once
from ..gloo.methods import give_role
from ..gloo.state import state_of
from . import add_gloo, c10d
from .host import this_host
from .plan import Action, Plan, Request, World, plan_group


def start_for_returnn(init: Function, requested: object, *args: Any, device: str | None = None, **kwargs: Any) -> None:
    """Call `init`, which is torch's `init_process_group`, with the backend that serves `requested` here."""
    request = Request(requested, settings.forced_backend(), by_returnn=True, device=device)
    plan = plan_group(request, this_host(requested))
    # Whoever else has wrapped torch's function may supply the ranks in another way.
    if c10d.is_torchs_own_init(init) and plan.backend not in ("mpi", "fake") and not args:
        launchers.require_variables(kwargs)
    _announce(plan, requested, f"rank {os.environ.get('RANK', '?')}")
    if plan.backend == "mpi":
        c10d.let_mpi_serve_cuda(for_groups)
    with c10d.intercepting_creation(lambda creation: _apply(plan, creation)):
        init(plan.backend, *args, **kwargs)


def start_for_any_program(creation: c10d.Creation) -> None:
    request = Request(creation.backend, settings.forced_backend(), inherited=creation.inherits_backend)
    plan = plan_group(request, this_host(creation.backend), None if creation.is_default else _world())
    if creation.is_default and plan.action is not Action.ADD_GLOO:
        _announce(plan, creation.backend, f"rank {creation.rank}")
    elif not creation.is_default and state_of(dist.group.WORLD).role is not plan.role:
        _announce(plan, creation.backend, "a subgroup")
    _apply(plan, creation)


def _world() -> World:
    group = dist.group.WORLD
    return World("nccl" in c10d.backends_of(group).values(), bool(c10d.cpu_backend(group)), state_of(group).role)


def _announce(plan: Plan, requested: object, who: str) -> None:
    if plan.refusal:
        say(f"{who} stops: {plan.refusal}")
    elif plan.announce:
        asked = repr(requested) if requested and requested != "undefined" else "no backend"
        line = f"{who} asked for {asked}, uses {plan.choice.backend!r}: {plan.choice.reason}"
        (warn_once if isinstance(plan.choice, Fallback) else say)(line)


def _apply(plan: Plan, creation: c10d.Creation) -> None:
    if plan.action is Action.ADD_GLOO:
        return _build_and_add_gloo(plan, creation)
    prefix = _check_with_peers(plan, creation) if _needs_check(plan, creation) else None
    if plan.refusal:
        raise check.ClusterError(plan.refusal)
    group = creation.build(plan.backend, prefix)
    if group and c10d.cpu_backend(group) == "gloo":
        state_of(group).gloo = c10d.registered_gloo(group)
        give_role(group, plan.role)


def _needs_check(plan: Plan, creation: c10d.Creation) -> bool:
    if not creation.is_default or creation.size <= 1 or plan.action is Action.AS_ASKED or plan.backend == "fake":
        return False
    # A program's own gloo needs nothing from us but the right address.
    return not (plan.action is Action.OWN_GLOO and _is_on_one_host(creation)) and settings.check_is_on()


def _is_on_one_host(creation: c10d.Creation) -> bool:
    return os.environ.get("LOCAL_WORLD_SIZE", "").strip() == str(creation.size)


def _check_with_peers(plan: Plan, creation: c10d.Creation) -> str | None:
    """Returns, on all ranks or on none, a store prefix that no earlier attempt has used."""
    exchange = Exchange(creation.store, creation.rank, creation.size)
    status, reason = check.check(exchange, plan.choice, creation.timeout, plan.refusal)
    if status in (Status.MUST_STOP, Status.GLOO_CANNOT_CONNECT):
        check.stop_all_ranks(exchange, reason)
    if status is Status.PEER_WENT_ON and isinstance(plan.choice, Fallback):
        raise check.ClusterError(
            f"Rank {creation.rank} cannot use NCCL ({plan.choice.reason}), and a peer may be using it: {reason}. "
            f"If all ranks are meant to use gloo, set {settings.BACKEND}=gloo."
        )
    if status is not Status.PASSED:
        warn(f"rank {creation.rank} goes on without the check before the start: {reason}")
        if not exchange.token and "gloo" in plan.choice.backend and not _is_on_one_host(creation):
            with contextlib.suppress(Exception):
                if not check.mend_address(creation.rank, []):
                    warn(f"rank {creation.rank}: gloo will listen on loopback. Across hosts, set GLOO_SOCKET_IFNAME.")
    return exchange.token


def _build_and_add_gloo(plan: Plan, creation: c10d.Creation) -> None:
    if not creation.is_default:
        group = creation.build(plan.backend)
        return add_gloo.add_gloo_to_subgroup(group, creation.global_ranks) if group else None
    exchange = Exchange(creation.store, creation.rank, creation.size)
    status, reason = add_gloo.check_for_added_gloo(exchange, plan.choice, creation.timeout)
    if status is Status.MUST_STOP:
        check.stop_all_ranks(exchange, reason)
    group = creation.build(plan.backend)
    if group and not c10d.cpu_backend(group):
        obstacle = add_gloo.add_gloo(group, creation.global_ranks) if status is Status.PASSED else reason
        add_gloo.go_on_without_gloo(obstacle, creation.rank)
        if not obstacle:
            _announce(plan, creation.backend, f"rank {creation.rank}")
