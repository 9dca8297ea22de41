"""Apply a plan to a process group that any program starts."""

import torch.distributed as dist

from ..backend import group as default_group
from ..backend.host import this_host
from ..backend.torch_internals import Creation, backends_of, cpu_backend
from ..cluster import preflight
from ..cluster.exchange import Exchange
from ..cluster.preflight import Status
from ..hooking import settings
from . import add_gloo, torch_internals
from .methods import give_role
from .plan import Action, Plan, Request, World, plan_group
from .state import state_of


def start_group(creation: Creation) -> None:
    request = Request(creation.backend, settings.forced_backend(), inherited=torch_internals.inherits_backend())
    world = None if creation.is_default else _world()
    plan = plan_group(request, this_host(creation.backend), world)
    if world and world.role is not plan.role:
        _announce(plan, creation, "a subgroup")
    if plan.action is Action.ADD_GLOO:
        _build_and_add_gloo(plan, creation)
        return
    if not world:
        _announce(plan, creation, f"rank {creation.rank}")
    # A program's own gloo needs nothing from us but the right address.
    is_left_alone = plan.action is Action.OWN_GLOO and default_group.is_on_one_host(creation)
    check = plan.action is not Action.AS_ASKED and not is_left_alone
    group = default_group.build(creation, plan.backend, plan.choice, plan.refusal, check)
    if group and cpu_backend(group) == "gloo":
        give_role(group, plan.role)


def _world() -> World:
    group = dist.group.WORLD
    return World("nccl" in backends_of(group).values(), bool(cpu_backend(group)), state_of(group).role)


def _announce(plan: Plan, creation: Creation, who: str) -> None:
    if plan.announce or plan.refusal:
        default_group.announce(who, creation.backend, plan.choice, plan.refusal)


def _build_and_add_gloo(plan: Plan, creation: Creation) -> None:
    if not creation.is_default:
        group = creation.build(plan.backend)
        if group:
            add_gloo.add_gloo_to_subgroup(group, creation.global_ranks)
        return
    exchange = Exchange(creation.store, creation.rank, creation.size)
    status, reason = add_gloo.check_for_added_gloo(exchange, plan.choice, creation.timeout)
    if status is Status.MUST_STOP:
        preflight.stop_all_ranks(exchange, reason)
    group = creation.build(plan.backend)
    if group and not cpu_backend(group):
        obstacle = add_gloo.add_gloo(group, creation.global_ranks) if status is Status.PASSED else reason
        add_gloo.warn_of(obstacle, creation.rank)
        if not obstacle:
            _announce(plan, creation, f"rank {creation.rank}")
