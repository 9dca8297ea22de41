"""The check before a group starts: the ranks compare backends, and across hosts mend gloo's address and try it."""

from __future__ import annotations

import contextlib
import enum
import os
import socket
import threading
from datetime import timedelta
from typing import Any, NamedTuple, NoReturn

from ..core import settings
from ..core.mapping import Choice
from ..core.report import say, warn
from . import network, verdicts
from .exchange import Exchange, Incomplete, PeerWentOn, Replies
from .verdicts import Comparison, Doubt, Introduction, Listener, Probe

_LONGEST_WAIT = 300  # seconds for slow ranks: half of the 10 minutes that a peer's NCCL would wait for us
_PROBE_WAIT = 3.5  # seconds: time for three SYNs


class ClusterError(RuntimeError):
    """The job cannot start. Every rank raises this with the same text."""


class Status(enum.Enum):
    PASSED = enum.auto()
    GIVEN_UP = enum.auto()  # a rank was too slow, or the exchange broke
    PEER_WENT_ON = enum.auto()  # a rank lacks this version of the package
    GLOO_CANNOT_CONNECT = enum.auto()
    MUST_STOP = enum.auto()


class Outcome(NamedTuple):
    status: Status
    reason: str = ""


def patience(timeout: timedelta) -> float:
    """The seconds to wait for a slow rank of a group with this timeout."""
    return min(timeout.total_seconds() / 2, _LONGEST_WAIT)


def check(
    exchange: Exchange, choice: Choice, timeout: timedelta, refusal: str | None = None, gloo_is_optional: bool = False
) -> Outcome:
    """Every rank calls this. `refusal` says why this rank must not start, for the others to stop with it."""
    try:
        return _check(exchange, _introduce(choice, refusal), patience(timeout), gloo_is_optional)
    except Exception as error:
        exchange.give_up()
        if not isinstance(error, Incomplete):
            return Outcome(Status.GIVEN_UP, repr(error))
        status = Status.PEER_WENT_ON if isinstance(error, PeerWentOn) else Status.GIVEN_UP
        return Outcome(status, f"{error} (it is slow, or lacks this version of the package)")


def stop_all_ranks(exchange: Exchange, reason: str) -> NoReturn:
    message = f"{reason} {settings.PREFLIGHT}=0 skips this check, and {settings.WAY_OUT}"
    say(f"error: {message}")  # now, as the launcher kills the other ranks once one has failed
    exchange.leave_together()
    raise ClusterError(message)


def mend_address(rank: int, peers: list[str]) -> bool:
    """Point gloo away from loopback. Returns False if it stays there."""
    binding = network.gloo_binding()
    if not binding.can_be_mended:
        return True
    # On the master, MASTER_ADDR is often loopback too. So route towards a peer, and towards the master last.
    for source in [*map(network.source_towards, peers), _source_towards_master()]:
        name = source and network.interface_with(source)
        if name:
            os.environ[network.IFNAME] = name
            say(f"rank {rank} sets {network.IFNAME}={name} ({source}), because {binding.origin}")
            return True
    return False


def _check(exchange: Exchange, mine: Introduction, seconds: float, gloo_is_optional: bool) -> Outcome:
    notes: list[Introduction] = []  # stays empty but on rank 0

    def compare(received: list[Any]) -> Replies:
        notes.extend(Introduction(*note) for note in received)
        return Replies(verdicts.compare(notes))

    comparison = Comparison(*exchange.step(mine, compare, seconds))
    if comparison.must_stop:
        return Outcome(Status.MUST_STOP, comparison.must_stop)
    if comparison.gloo_error:
        return Outcome(Status.GLOO_CANNOT_CONNECT, comparison.gloo_error)
    doubt = None
    if comparison.several_hosts:
        mend_address(exchange.rank, [address for machine, address in comparison.peers if machine != mine.machine])
        doubt = _probe(exchange, notes)
    if doubt and doubt.is_certain:
        return Outcome(Status.GLOO_CANNOT_CONNECT, doubt.text)
    if doubt and not gloo_is_optional:
        warn(f"rank {exchange.rank}: {doubt.text} Trying whether gloo connects all the same.")
    # A job that does not need gloo must not hang in it, whatever the probes have missed.
    if doubt or gloo_is_optional:
        failure = _try_gloo(exchange, seconds=3 if doubt else 10)
        if failure:
            return Outcome(Status.GLOO_CANNOT_CONNECT, doubt.text if doubt else failure)
    return Outcome(Status.PASSED)


def _introduce(choice: Choice, refusal: str | None) -> Introduction:
    binding = network.gloo_binding()
    return Introduction(
        host=socket.gethostname(),
        machine=network.identity(),
        backend=",".join(sorted(choice.backend.split(","))),
        reason=choice.reason,
        refusal=refusal,
        address=binding.address if binding.address and not network.is_loopback(binding.address) else None,
        source=_source_towards_master(),
        gloo_error=binding.error,
    )


def _source_towards_master() -> str | None:
    master = os.environ.get("MASTER_ADDR")
    return network.source_towards(master) if master else None


def _probe(exchange: Exchange, notes: list[Introduction]) -> Doubt | None:
    """Listen where gloo will, and connect to the others."""
    binding, port = network.gloo_binding(), None
    listeners: list[Listener] = []  # stays empty but on rank 0

    def assign(received: list[Any]) -> Replies:
        listeners.extend(Listener(*note) for note in received)
        return Replies([], verdicts.assign_probes(notes, listeners))

    with contextlib.ExitStack() as stack:
        if binding.address and not network.is_loopback(binding.address):
            with contextlib.suppress(OSError):
                port = stack.enter_context(network.listen(binding.address)).getsockname()[1]
        probes = [Probe(*it) for it in exchange.step(Listener(binding.address, binding.origin, port), assign)]
        results = network.why_unreachable([(it.address, it.port) for it in probes], _PROBE_WAIT) if probes else []
        failed = [(probe.rank, why) for probe, why in zip(probes, results) if why]
        doubt = exchange.step(failed, lambda failures: Replies(verdicts.doubt(notes, listeners, failures)))
    return Doubt(*doubt) if doubt else None


def _try_gloo(exchange: Exchange, seconds: float) -> str | None:
    """Connect a gloo that gives up soon. Returns what went wrong, on any rank."""
    import torch.distributed as dist

    rank, size = exchange.rank, exchange.size
    seconds = min(seconds + size / 16, 40)
    results: list[object] = []  # keeps this rank's gloo until all are connected

    def connect() -> None:
        try:
            store = dist.PrefixStore(f"{exchange.token}/trial", exchange.store)
            results.append(dist.ProcessGroupGloo(store, rank, size, timeout=timedelta(seconds=seconds)))
        except Exception as error:
            results.append(error)

    thread = threading.Thread(target=connect, daemon=True)  # gloo itself waits for five times its timeout
    thread.start()
    thread.join(seconds)
    result = results[0] if results else TimeoutError("no answer")
    failure = f"gloo cannot connect on rank {rank}: {result}." if isinstance(result, Exception) else None
    return exchange.first_objection(failure)
