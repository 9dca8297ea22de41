"""The preflight check: the ranks compare backends, and across hosts try gloo's interface."""

from __future__ import annotations

import enum
import os
import socket
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn, Sequence

from ..hooking import settings
from ..hooking.report import say, shortened, tagged
from . import ClusterError, network, probes
from .exchange import Exchange, Incomplete, PeerWentOn, Replies
from .rank_reports import RankReport, grouped

# Seconds for slow ranks: half of the 10 minutes that a peer's NCCL would wait for us.
_LONGEST_WAIT = 300


class Status(enum.Enum):
    """How the check has ended, which is the same on all ranks."""

    PASSED = enum.auto()
    GIVEN_UP = enum.auto()  # a rank was too slow, or the exchange broke
    PEER_WENT_ON = enum.auto()  # a rank lacks this version of the package
    GLOO_CANNOT_CONNECT = enum.auto()
    MUST_STOP = enum.auto()


class Outcome(NamedTuple):
    """The result of the check, and why."""

    status: Status
    reason: str = ""


class Comparison(NamedTuple):
    """What rank 0 concludes from the ranks' reports."""

    must_stop: str | None = None
    gloo_error: str | None = None
    several_hosts: bool = False
    peers: Sequence[tuple[str, str]] = ()  # a few machines, each with an address to route towards


def timeout_for_peers(timeout: timedelta) -> float:
    """Return the seconds to wait for a slow rank of a group with this timeout."""
    return min(timeout.total_seconds() / 2, _LONGEST_WAIT)


def run(
    exchange: Exchange,
    choice: tuple[str, str],
    timeout: timedelta,
    refusal: str | None = None,
    gloo_is_optional: bool = False,
) -> Outcome:
    """Run the check. Every rank calls this.

    `choice` is the rank's backend and the reason, and `refusal` says why it must not start.
    """
    why = "it is slow, or lacks this version of the package"
    try:
        report = _report_of_this_rank(choice, refusal)
        return _check(exchange, report, timeout_for_peers(timeout), gloo_is_optional)
    except PeerWentOn as error:
        outcome = Outcome(Status.PEER_WENT_ON, f"{error} ({why})")
    except Incomplete as error:
        outcome = Outcome(Status.GIVEN_UP, f"{error} ({why})")
    except Exception as error:
        outcome = Outcome(Status.GIVEN_UP, repr(error))
    exchange.give_up()
    return outcome


def stop_all_ranks(exchange: Exchange, reason: str) -> NoReturn:
    """Raise the same error on every rank."""
    message = f"{reason} {settings.PREFLIGHT}=0 skips this check, and {settings.WAY_OUT}"
    say(f"error: {message}")  # now, as the launcher kills the other ranks once one has failed
    exchange.leave_together()
    raise ClusterError(message)


def _check(exchange: Exchange, mine: RankReport, seconds: float, gloo_is_optional: bool) -> Outcome:
    """Compare the ranks' reports, and then try gloo's addresses where that is needed."""
    notes: list[RankReport] = []  # stays empty but on rank 0

    def decide(received: list[Any]) -> Replies:
        notes.extend(RankReport(*note) for note in received)
        return Replies(compare(notes))

    comparison = Comparison(*exchange.step(mine, decide, seconds))
    if comparison.must_stop:
        return Outcome(Status.MUST_STOP, comparison.must_stop)
    if comparison.gloo_error:
        return Outcome(Status.GLOO_CANNOT_CONNECT, comparison.gloo_error)
    if comparison.several_hosts or gloo_is_optional:
        if comparison.several_hosts:
            peers = [address for machine, address in comparison.peers if machine != mine.machine]
            probes.select_gloo_interface(exchange.rank, peers)
        obstacle = probes.find_obstacle(exchange, notes, comparison.several_hosts, gloo_is_optional)
        if obstacle:
            return Outcome(Status.GLOO_CANNOT_CONNECT, tagged("gloo-unreachable", obstacle))
    return Outcome(Status.PASSED)


def _report_of_this_rank(choice: tuple[str, str], refusal: str | None) -> RankReport:
    backend, reason = choice
    binding = network.gloo_binding()
    is_reachable = binding.address and not network.is_loopback(binding.address)
    return RankReport(
        host=socket.gethostname(),
        machine=network.identity(),
        backend=",".join(sorted(backend.split(","))),
        reason=reason,
        refusal=refusal,
        address=binding.address if is_reachable else None,
        source=network.source_towards(os.environ.get("MASTER_ADDR", "")),
        gloo_error=binding.error,
    )


def compare(notes: Sequence[RankReport]) -> Comparison:
    """Draw rank 0's conclusion. It is pure, and of bounded length however many ranks there are."""
    refusals = grouped(notes, [note.refusal for note in notes])
    first_refusal = [f"On {who}: {what}" for what, who in refusals[:1]]
    if len({note.backend for note in notes}) > 1:
        return Comparison(must_stop=" ".join([_different_backends(notes), *first_refusal]))
    if first_refusal:
        return Comparison(must_stop=first_refusal[0])
    if "gloo" not in notes[0].backend:
        return Comparison()
    errors = grouped(notes, [note.gloo_error for note in notes])
    if errors:
        where = shortened([f"on {who}, {what}" for what, who in errors])
        text = (
            f"gloo cannot start: {where}. Name one of the host's interfaces exactly (gloo takes "
            "no prefix, ^ or =), or unset the variable."
        )
        return Comparison(gloo_error=tagged("gloo-interface", text))
    # Addresses that gloo will use anyway come before those that reach the master.
    addresses = {note.machine: note.address for note in notes if note.address}
    sources = {note.machine: note.source for note in notes if note.source}
    peers = [*list(addresses.items())[:2], *list(sources.items())[:2]]
    return Comparison(several_hosts=len({note.machine for note in notes}) > 1, peers=peers)


def _different_backends(notes: Sequence[RankReport]) -> str:
    """Return the error that says which hosts would use which backend."""
    sides = grouped(notes, [f"{note.backend!r} ({note.reason})" for note in notes])
    listing = shortened([f"{who} would use {what}" for what, who in sides])
    return tagged(
        "backends-differ",
        f"The ranks would use different backends, and could not talk: {listing}. Repair or "
        "exclude the host that differs: check its nvidia-smi, CUDA_VISIBLE_DEVICES and torch.",
    )
