"""Start a group by its plan, or add gloo to a running one: on all of its ranks, or on none."""

from __future__ import annotations

import os
from datetime import timedelta

import torch.distributed as dist

from ..backend import group as default_group
from ..backend.host import this_host
from ..backend.mapping import Choice
from ..backend.torch_internals import Creation, backends_of, cpu_backend, registered_gloo
from ..cluster import preflight
from ..cluster.exchange import Exchange, Incomplete
from ..cluster.preflight import Outcome, Status
from ..hooking import settings
from ..hooking.patching import Patches, Undo, until_uninstall
from ..hooking.report import warn_once
from . import torch_internals
from .collectives import give_role
from .plan import Action, Plan, Role, World, plan_group
from .state import state_of, states


def start_group(creation: Creation) -> None:
    """Build a group that the program asks for, by its plan."""
    world = None if creation.is_default else _running_world()
    host = this_host(creation.backend)
    is_inherited = torch_internals.inherits_backend()
    plan = plan_group(creation.backend, host, world, settings.forced_backend(), is_inherited)
    if world and world.role is not plan.role:
        _announce(plan, creation, "a subgroup")
    if plan.action is Action.ADD_GLOO:
        _build_and_add_gloo(plan, creation)
        return
    if not world:
        _announce(plan, creation, f"rank {creation.rank}")
    check = _needs_the_check(plan, creation)
    group = default_group.build(creation, plan.backend, plan.choice, plan.refusal, check)
    if group and cpu_backend(group) == "gloo":
        give_role(group, plan.role)


def _running_world() -> World:
    default = dist.group.WORLD
    has_nccl = "nccl" in backends_of(default).values()
    return World(has_nccl, bool(cpu_backend(default)), state_of(default).role)


def _needs_the_check(plan: Plan, creation: Creation) -> bool:
    """Say whether the ranks run the preflight check before they build this group."""
    if plan.action is Action.OWN_GLOO:  # which needs nothing from us but the right address
        return not default_group.is_on_one_host(creation)
    return plan.action is not Action.AS_ASKED


def _announce(plan: Plan, creation: Creation, who: str) -> None:
    if plan.announce or plan.action is Action.REFUSE:
        default_group.announce(who, creation.backend, plan.choice, plan.refusal, "any_program")


def _build_and_add_gloo(plan: Plan, creation: Creation) -> None:
    """Let torch build the group as asked, and then add gloo where it can connect."""
    if not creation.is_default:
        group = creation.build(plan.backend)
        if group:
            add_gloo_to_subgroup(group, creation.global_ranks)
        return
    exchange = Exchange(creation.store, creation.rank, creation.size)
    status, reason = _check_for_added_gloo(exchange, plan.choice, creation.timeout)
    if status is Status.MUST_STOP:
        preflight.stop_all_ranks(exchange, reason)
    group = creation.build(plan.backend)
    if group and not cpu_backend(group):
        obstacle = add_gloo(group, creation.global_ranks) if status is Status.PASSED else reason
        warn_of(obstacle, creation.rank)
        if not obstacle:
            _announce(plan, creation, f"rank {creation.rank}")


def ensure_cpu_backend(group: dist.ProcessGroup | None = None) -> None:
    """Add gloo for CPU tensors to a running group, by default the world, and leave NCCL alone.

    Every rank calls this. It does nothing where the CPU is served. If the group is the world, the
    groups that are made later get gloo as well.
    """
    if not dist.is_initialized():
        raise RuntimeError(
            "ensure_cpu_backend() needs a running group. Call init_process_group() first."
        )
    if group == dist.GroupMember.NON_GROUP_MEMBER:
        return
    if group is None:
        group = dist.group.WORLD
    if not torch_internals.is_running(group):
        raise ValueError(f"ensure_cpu_backend() needs a running process group, but got {group!r}.")
    obstacle = add_gloo_to_running_group(group)
    if obstacle:
        raise RuntimeError(f"ensure_cpu_backend() cannot add gloo: {obstacle}")


def add_gloo_to_running_group(group: dist.ProcessGroup) -> str | None:
    """Add gloo after a check, or say why not. The world passes gloo on to later groups."""
    if cpu_backend(group):
        return None
    obstacle = _check_and_add(group, dist.get_process_group_ranks(group))
    if group is dist.group.WORLD and not obstacle:
        until_uninstall.add("later subgroups", _watch_subgroups)
    return obstacle


def add_gloo_to_subgroup(group: dist.ProcessGroup, global_ranks: list[int] | None = None) -> None:
    """Add gloo if the world serves the CPU. torch knows a new group's ranks only afterwards."""
    world = dist.group.WORLD
    if not cpu_backend(world) or cpu_backend(group):
        return
    if not global_ranks:
        global_ranks = dist.get_process_group_ranks(group)
    if state_of(world).role is Role.ADDED:  # the world's check holds for its subgroups
        obstacle = add_gloo(group, global_ranks)
    else:
        obstacle = _check_and_add(group, global_ranks)
    warn_of(obstacle, dist.get_rank())


def warn_of(obstacle: str | None, rank: int) -> None:
    """Warn once that gloo could not be added, if there is an obstacle."""
    if obstacle:
        warn_once(
            f"rank {rank} goes on without a backend for CPU tensors",
            f": {obstacle} {settings.WAY_OUT}",
        )


def _check_for_added_gloo(exchange: Exchange, choice: Choice, timeout: timedelta) -> Outcome:
    """Run the preflight check for a gloo without which the program can go on."""
    if exchange.size == 1 or not settings.preflight_is_on():
        return Outcome(Status.PASSED)
    return preflight.run(exchange, choice, timeout, gloo_is_optional=True)


def add_gloo(group: dist.ProcessGroup, global_ranks: list[int]) -> str | None:
    """Add gloo to a group, or say why not. Every member calls this."""
    state = state_of(group)
    gloo = registered_gloo(group)
    if gloo is None:
        exchange = _exchange_within(group)
        timeout = preflight.timeout_for_peers(torch_internals.timeout_of(group))
        open_files = (group.size() + 4) * len(os.environ.get("GLOO_SOCKET_IFNAME", "").split(","))
        try:
            obstacle = exchange.first_objection(_lack_of_files(open_files, group), timeout)
            if obstacle:
                return obstacle
            try:
                gloo = torch_internals.connect_gloo(group, global_ranks, str(exchange.token))
            except (RuntimeError, ValueError) as error:
                obstacle = f"gloo cannot connect on rank {global_ranks[group.rank()]}: {error}."
            obstacle = exchange.first_objection(obstacle)
        except Incomplete as error:
            return f"{error}."
        if obstacle:
            return obstacle
        state.open_files = open_files
    torch_internals.register_gloo(group, gloo)
    default_group.gloos[group] = gloo
    give_role(group, Role.ADDED)
    return None


def _check_and_add(group: dist.ProcessGroup, global_ranks: list[int]) -> str | None:
    """Add gloo to a running group after the preflight check, or say why not."""
    if not dist.is_gloo_available():
        return "this torch has no gloo."
    choice = Choice(torch_internals.backends_with_gloo(group), "the group was started so")
    timeout = torch_internals.timeout_of(group)
    outcome = _check_for_added_gloo(_exchange_within(group), choice, timeout)
    if outcome.status is not Status.PASSED:
        return outcome.reason
    return add_gloo(group, global_ranks)


def _exchange_within(group: dist.ProcessGroup) -> Exchange:
    """Return this rank's end of an exchange among the group's members."""
    return Exchange(torch_internals.store_of(group), group.rank(), group.size())


def _lack_of_files(needed: int, group: dist.ProcessGroup) -> str | None:
    """Say why there is no room for one more gloo, if so.

    The program's own files and NCCL's sockets come first, so subgroups get a quarter of the limit.
    """
    if not os.path.isdir("/proc/self/fd"):
        return None
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    world = dist.group.WORLD
    in_subgroups = sum(state.open_files for other, state in states.items() if other is not world)
    is_over_share = world not in (None, group) and in_subgroups + needed > limit / 4
    if is_over_share or len(os.listdir("/proc/self/fd")) + needed > limit * 7 / 8:
        return (
            f"gloo for a further group would take too many of the {limit} open files that "
            "`ulimit -n` allows."
        )
    return None


def _watch_subgroups() -> Undo:
    """Add gloo to each later group of a world to which `ensure_cpu_backend` has added it."""

    def build(creation: Creation) -> None:
        group = creation.build(creation.backend)
        if group and not creation.is_default:
            after_split(group, creation.global_ranks)

    def after_split(group: dist.ProcessGroup, global_ranks: list[int] | None = None) -> None:
        # Otherwise it is a later world, which nobody has asked us about.
        if state_of(dist.group.WORLD).role is Role.ADDED:
            add_gloo_to_subgroup(group, global_ranks)

    patches = Patches()
    torch_internals.watch_new_groups(patches, build, after_split)
    return patches.undo
