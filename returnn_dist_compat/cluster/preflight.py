"""The preflight check: the ranks compare backends, and across hosts choose gloo's interface and try it."""

from __future__ import annotations

import enum
import os
import socket
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn, Tuple

from ..hooking import settings
from ..hooking.report import say, tagged
from . import ClusterError, network, verdicts
from .exchange import Exchange, Incomplete, PeerWentOn, Replies
from .verdicts import Comparison, RankReport

_LONGEST_WAIT = 300  # seconds for slow ranks: half of the 10 minutes that a peer's NCCL would wait for us

Choice = Tuple[str, str]  # a backend, and the reason for it


class Status(enum.Enum):
    PASSED = enum.auto()
    GIVEN_UP = enum.auto()  # a rank was too slow, or the exchange broke
    PEER_WENT_ON = enum.auto()  # a rank lacks this version of the package
    GLOO_CANNOT_CONNECT = enum.auto()
    MUST_STOP = enum.auto()


class Outcome(NamedTuple):
    status: Status
    reason: str = ""


def timeout_for_peers(timeout: timedelta) -> float:
    """The seconds to wait for a slow rank of a group with this timeout."""
    return min(timeout.total_seconds() / 2, _LONGEST_WAIT)


def run(
    exchange: Exchange, choice: Choice, timeout: timedelta, refusal: str | None = None, gloo_is_optional: bool = False
) -> Outcome:
    """Every rank calls this. `refusal` says why this rank must not start, for the others to stop with it."""
    try:
        return _check(exchange, _report_of_this_rank(choice, refusal), timeout_for_peers(timeout), gloo_is_optional)
    except Exception as error:
        exchange.give_up()
        if not isinstance(error, Incomplete):
            return Outcome(Status.GIVEN_UP, repr(error))
        status = Status.PEER_WENT_ON if isinstance(error, PeerWentOn) else Status.GIVEN_UP
        return Outcome(status, f"{error} (it is slow, or lacks this version of the package)")


def stop_all_ranks(exchange: Exchange, reason: str) -> NoReturn:
    """Every rank raises the same error."""
    message = f"{reason} {settings.PREFLIGHT}=0 skips this check, and {settings.WAY_OUT}"
    say(f"error: {message}")  # now, as the launcher kills the other ranks once one has failed
    exchange.leave_together()
    raise ClusterError(message)


def select_gloo_interface(rank: int, peers: list[str]) -> bool:
    """Point gloo away from loopback. Returns False if it stays there."""
    binding = network.gloo_binding()
    if not binding.is_accidental_loopback:
        return True
    # On the master, MASTER_ADDR is often loopback too. So route towards a peer, and towards the master last.
    for source in [*map(network.source_towards, peers), _source_towards_master()]:
        name = source and network.interface_with(source)
        if name:
            os.environ[network.IFNAME] = name
            say(f"rank {rank} sets {network.IFNAME}={name} ({source}), because {binding.origin}")
            return True
    return False


def _check(exchange: Exchange, mine: RankReport, seconds: float, gloo_is_optional: bool) -> Outcome:
    notes: list[RankReport] = []  # stays empty but on rank 0

    def compare(received: list[Any]) -> Replies:
        notes.extend(RankReport(*note) for note in received)
        return Replies(verdicts.compare(notes))

    comparison = Comparison(*exchange.step(mine, compare, seconds))
    if comparison.must_stop:
        return Outcome(Status.MUST_STOP, comparison.must_stop)
    if comparison.gloo_error:
        return Outcome(Status.GLOO_CANNOT_CONNECT, comparison.gloo_error)
    if comparison.several_hosts:
        peers = [address for machine, address in comparison.peers if machine != mine.machine]
        select_gloo_interface(exchange.rank, peers)
    if comparison.several_hosts or gloo_is_optional:
        from .probes import find_obstacle

        if obstacle := find_obstacle(exchange, notes, comparison.several_hosts, gloo_is_optional):
            return Outcome(Status.GLOO_CANNOT_CONNECT, tagged("gloo-unreachable", obstacle))
    return Outcome(Status.PASSED)


def _report_of_this_rank(choice: Choice, refusal: str | None) -> RankReport:
    binding, (backend, reason) = network.gloo_binding(), choice
    return RankReport(
        host=socket.gethostname(),
        machine=network.identity(),
        backend=",".join(sorted(backend.split(","))),
        reason=reason,
        refusal=refusal,
        address=binding.address if binding.address and not network.is_loopback(binding.address) else None,
        source=_source_towards_master(),
        gloo_error=binding.error,
    )


def _source_towards_master() -> str | None:
    master = os.environ.get("MASTER_ADDR")
    return network.source_towards(master) if master else None
