"""The second half of the preflight check: on which interface will gloo connect the hosts?"""

from __future__ import annotations

import concurrent.futures
import contextlib
import os
import socket
import threading
from datetime import timedelta
from typing import Any, NamedTuple, Sequence

from ..hooking.report import say, shortened, warn
from . import network
from .exchange import Exchange, Replies
from .rank_reports import RankReport, grouped

_NEIGHBOURS = 8  # a host tries this many on either side, so up to 17 hosts try every pair
_PROBE_WAIT = 3.5  # seconds: time for three SYNs


class Listener(NamedTuple):
    """Where a rank's gloo will listen, and the port on which the rank now waits for probes."""

    address: str | None
    origin: str
    port: int | None


class Probe(NamedTuple):
    """A peer that one rank has to try."""

    rank: int
    address: str
    port: int


class Problem(NamedTuple):
    """Why gloo may not connect."""

    text: str
    is_certain: bool = False  # else only a trial of gloo itself can tell


def select_gloo_interface(rank: int, peers: list[str]) -> bool:
    """Point gloo away from loopback. Returns False if it stays there."""
    binding = network.gloo_binding()
    if not binding.is_accidental_loopback:
        return True
    # On the master, MASTER_ADDR is often loopback too. So route towards a peer, and towards the
    # master last.
    for source in map(network.source_towards, [*peers, os.environ.get("MASTER_ADDR", "")]):
        for name, addresses in (network.interfaces() or {}).items():
            # gloo takes an interface's first address, so that has to be of the same family.
            if source and source in addresses and (":" in source) == (":" in addresses[0]):
                os.environ[network.IFNAME] = name
                setting = f"{network.IFNAME}={name} ({source})"
                say(f"rank {rank} sets {setting}, because {binding.origin}")
                return True
    return False


def find_obstacle(
    exchange: Exchange, notes: list[RankReport], several_hosts: bool, is_optional: bool
) -> str | None:
    """Say why gloo cannot connect, alike on all ranks. `notes` are empty but on rank 0."""
    problem = _probe(exchange, notes) if several_hosts else None
    if problem is None and is_optional:
        # A job that does not need gloo must not hang in it, whatever the probes have missed.
        return _try_gloo(exchange, seconds=10)
    if problem is None:
        return None
    if problem.is_certain:
        return problem.text
    if not is_optional:
        warn(f"rank {exchange.rank}: {problem.text} Trying whether gloo connects all the same.")
    if _try_gloo(exchange, seconds=3):
        return problem.text
    return None


def _probe(exchange: Exchange, notes: list[RankReport]) -> Problem | None:
    """Listen where gloo will, and connect to the others."""
    binding = network.gloo_binding()
    port = None
    listeners: list[Listener] = []  # stays empty but on rank 0

    def assign(received: list[Any]) -> Replies:
        listeners.extend(Listener(*note) for note in received)
        return Replies([], assign_probes(notes, listeners))

    def conclude(failures: list[Any]) -> Replies:
        return Replies(find_problem(notes, listeners, failures))

    with contextlib.ExitStack() as stack:
        if binding.address and not network.is_loopback(binding.address):
            with contextlib.suppress(OSError):
                port = stack.enter_context(network.listen(binding.address)).getsockname()[1]
        assigned = exchange.step(Listener(binding.address, binding.origin, port), assign)
        probes = [Probe(*fields) for fields in assigned]
        results = why_unreachable([(probe.address, probe.port) for probe in probes], _PROBE_WAIT)
        failed = [(probe.rank, why) for probe, why in zip(probes, results) if why]
        problem = exchange.step(failed, conclude)
    if problem is None:
        return None
    return Problem(*problem)


def _try_gloo(exchange: Exchange, seconds: float) -> str | None:
    """Connect a gloo that gives up soon. Return what went wrong, on any rank."""
    import torch.distributed as dist

    rank = exchange.rank
    size = exchange.size
    seconds = min(seconds + size / 16, 40)
    results: list[object] = []  # keeps this rank's gloo until all are connected

    def connect() -> None:
        try:
            store = dist.PrefixStore(f"{exchange.token}/trial", exchange.store)
            timeout = timedelta(seconds=seconds)
            results.append(dist.ProcessGroupGloo(store, rank, size, timeout=timeout))
        except Exception as error:
            results.append(error)

    # gloo itself waits for five times its timeout.
    thread = threading.Thread(target=connect, daemon=True)
    thread.start()
    thread.join(seconds)
    if not results:
        return exchange.first_objection(f"gloo cannot connect on rank {rank}: no answer.")
    if isinstance(results[0], Exception):
        return exchange.first_objection(f"gloo cannot connect on rank {rank}: {results[0]}.")
    return exchange.first_objection(None)


def assign_probes(
    notes: Sequence[RankReport], listeners: Sequence[Listener]
) -> dict[int, list[Probe]]:
    """Return the probes that each rank makes. One rank speaks for all at its address."""
    speakers: dict[tuple[str, str | None], int] = {}
    for rank, (note, listener) in enumerate(zip(notes, listeners)):
        speakers.setdefault((note.machine, listener.address), rank)
    ring = list(speakers.values())
    probes: dict[int, list[Probe]] = {rank: [] for rank in ring}
    for position, rank in enumerate(ring):
        steps = range(-_NEIGHBOURS, _NEIGHBOURS + 1)
        neighbours = {ring[(position + step) % len(ring)] for step in steps}
        for peer in neighbours - {rank}:
            address, _, port = listeners[peer]
            if address and port:
                probes[rank].append(Probe(peer, address, port))
    return probes


def find_problem(
    notes: Sequence[RankReport],
    listeners: Sequence[Listener],
    failures: Sequence[Sequence[tuple[int, str]]],
) -> Problem | None:
    """Say why gloo may not connect ranks on several hosts.

    `failures` has, for each rank, the peers that it could not reach, and why.
    """
    advice = f"set {network.IFNAME} to an interface on a network that the hosts share."
    on_loopback = [
        origin if address and network.is_loopback(address) else None
        for address, origin, _ in listeners
    ]
    if any(on_loopback):
        where = shortened([f"on {who}, {why}" for why, who in grouped(notes, on_loopback)])
        # gloo opens each connection from one side, so a single host may get by with calling the
        # others.
        machines = {note.machine for note, why in zip(notes, on_loopback) if why}
        text = (
            f"gloo would listen on loopback, which no other host can reach: {where}. On "
            f"each, {advice}"
        )
        return Problem(text, is_certain=len(machines) > 1)
    lines = []
    for rank, failed in enumerate(failures):
        caller = f"{notes[rank].host} (rank {rank}, {listeners[rank].address})"
        for peer, why in failed:
            called = f"{notes[peer].host} (rank {peer}) at {listeners[peer].address}"
            lines.append(f"{caller} cannot reach {called} ({why})")
    if lines:
        return Problem(
            f"gloo's addresses do not connect: {shortened(lines)}. Open the firewall, or {advice}"
        )
    untried = grouped(notes, [None if port else origin for _, origin, port in listeners])
    if untried:
        where = shortened([f"on {who}, where {why}" for why, who in untried])
        return Problem(f"gloo's address could not be tried {where}. If it is wrong, {advice}")
    if len({":" in str(listener.address) for listener in listeners}) > 1:
        return Problem(
            f"gloo's addresses do not connect: some are IPv4, and some IPv6. On each host, {advice}"
        )
    return None


def why_unreachable(targets: Sequence[tuple[str, int]], seconds: float) -> list[str | None]:
    """Connect to all addresses and ports at once. Each that answers gets None."""

    def attempt(target: tuple[str, int]) -> str | None:
        try:
            family, remote = network.socket_address(*target)
            with socket.socket(family) as connection:
                connection.settimeout(seconds)
                connection.connect(remote)
        except OSError as error:
            return error.strerror or "no answer"
        return None

    with concurrent.futures.ThreadPoolExecutor(max(len(targets), 1)) as pool:
        return list(pool.map(attempt, targets))
