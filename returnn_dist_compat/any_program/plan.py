"""Decide how a process group starts, from the request, the host and the world. No torch."""

from __future__ import annotations

import enum
from typing import NamedTuple

from ..backend.mapping import Choice, Host, InvalidSetting, choose_unless_forced, lost_gpus, parse


class Role(enum.Enum):
    """What gloo is to a group. That decides which of its collectives we step into."""

    LEFT_ALONE = enum.auto()
    # Beside NCCL, as on stock: we step in only where gloo is wrong, or refuses.
    ASKED_FOR = enum.auto()
    ADDED = enum.auto()  # beside NCCL, by us: CPU tensors get NCCL's results
    IN_PLACE_OF_NCCL = enum.auto()  # all tensors get NCCL's results


class World(NamedTuple):
    """The default group, as a subgroup finds it."""

    has_nccl: bool
    serves_cpu: bool
    role: Role


class Action(enum.Enum):
    """What to do about a group that torch is about to build."""

    REFUSE = enum.auto()  # the group must not start, and the other ranks have to hear of it
    AS_ASKED = enum.auto()  # torch builds the group, and judges the request
    OWN_GLOO = enum.auto()  # the program wants gloo alone
    # torch builds gloo with the group, beside the accelerator's backend or alone.
    BUILD_WITH_GLOO = enum.auto()
    # torch builds the group as asked, which keeps its name and options; gloo comes after.
    ADD_GLOO = enum.auto()


class Plan(NamedTuple):
    """An action, and all that it takes."""

    action: Action
    backend: str  # for torch to build
    choice: Choice  # what will serve the group in the end, and why
    role: Role = Role.LEFT_ALONE
    announce: bool = False
    refusal: str | None = None  # why the group must not start at all


def plan_group(
    asked: str, host: Host, world: World | None = None, forced: str = "", inherited: bool = False
) -> Plan:
    """Plan a group. A bad request that torch would not see raises InvalidSetting.

    `world` is None for the default group. `forced` is the value of our variable, and `inherited` is
    for a subgroup that names no backend.
    """
    if world or asked in ("mpi", "fake"):
        forced = ""
    if world and world.has_nccl:
        host = host._replace(has_gpu=lambda: True)  # what the world has on NCCL never leaves it
    try:
        choice = choose_unless_forced(asked, forced, host)
    except InvalidSetting:
        if forced:
            raise
        return Plan(Action.AS_ASKED, asked, Choice(asked, "torch knows best what is wrong with it"))
    if refusal := lost_gpus(choice, host):
        return Plan(Action.REFUSE, choice.backend, choice, refusal=refusal)

    served = parse(forced or asked, host)
    if choice.backend == "gloo":
        inherits_the_role = inherited and world is not None and world.role is Role.IN_PLACE_OF_NCCL
        return _plan_gloo(asked, choice, served, bool(forced), inherits_the_role)

    if ":" in forced:
        backend = ",".join(map(":".join, served.items()))
    else:
        backend = forced.lower() or asked
    if not choice.backend.startswith("cpu:gloo,"):
        return Plan(Action.AS_ASKED, backend, choice)
    if served.get("cpu") == "gloo" or (not served and host.default_has_gloo):
        announce = backend != asked
        return Plan(Action.BUILD_WITH_GLOO, backend, choice, Role.ASKED_FOR, announce)
    if world and not world.serves_cpu:  # the world goes on without gloo, and has said why
        return Plan(Action.AS_ASKED, backend, choice)
    return Plan(Action.ADD_GLOO, backend, choice, Role.ADDED, announce=not world)


def _plan_gloo(
    asked: str, choice: Choice, served: dict[str, str], is_forced: bool, inherits_the_role: bool
) -> Plan:
    """Plan a group that gloo serves alone."""
    if "nccl" in asked or inherits_the_role:
        announce = "nccl" in asked
        return Plan(Action.BUILD_WITH_GLOO, "gloo", choice, Role.IN_PLACE_OF_NCCL, announce)
    if is_forced or not served:
        announce = asked not in ("gloo", "undefined")
        return Plan(Action.BUILD_WITH_GLOO, "gloo", choice, announce=announce)
    if "cpu" in served:
        return Plan(Action.OWN_GLOO, asked, choice)
    return Plan(Action.OWN_GLOO, "gloo", choice)
