"""What rank 0 concludes from the notes of all ranks. Pure, and of bounded length however many ranks there are."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

from .network import IFNAME, is_loopback

_NEIGHBOURS = 8  # a host tries this many on either side, so up to 17 hosts try every pair


class Introduction(NamedTuple):
    """A rank's first note."""

    host: str
    machine: str  # the same for ranks that share a loopback
    backend: str
    reason: str  # for that backend
    refusal: str | None  # why this rank must not start at all
    address: str | None  # gloo's, unless that is loopback
    source: str | None  # the address that reaches the master
    gloo_error: str | None


class Comparison(NamedTuple):
    must_stop: str | None = None
    gloo_error: str | None = None
    several_hosts: bool = False
    peers: Sequence[tuple[str, str]] = ()  # a few machines, each with an address to route towards


class Listener(NamedTuple):
    """Where a rank's gloo will listen, and the port on which the rank now waits for probes."""

    address: str | None
    origin: str
    port: int | None


class Probe(NamedTuple):
    rank: int
    address: str
    port: int


class Doubt(NamedTuple):
    """Why gloo may not connect."""

    text: str
    is_certain: bool = False  # else only a trial of gloo itself can tell


def compare(notes: Sequence[Introduction]) -> Comparison:
    refusals = _grouped(notes, [note.refusal for note in notes])
    if len({note.backend for note in notes}) > 1:
        sides = _grouped(notes, [f"{note.backend!r} ({note.reason})" for note in notes])
        return Comparison(
            "The ranks would use different backends, and could not talk: "
            + _first(f"{who} would use {what}" for what, who in sides)
            + ". Repair or exclude the host that differs: check its nvidia-smi, CUDA_VISIBLE_DEVICES and torch."
            + "".join(f" On {who}: {what}" for what, who in refusals[:1])
        )
    if refusals:
        return Comparison(f"On {refusals[0][1]}: {refusals[0][0]}")
    if "gloo" not in notes[0].backend:
        return Comparison()
    errors = _grouped(notes, [note.gloo_error for note in notes])
    if errors:
        return Comparison(
            gloo_error="gloo cannot start: "
            + _first(f"on {who}, {what}" for what, who in errors)
            + ". Name one of the host's interfaces exactly (gloo takes no prefix, ^ or =), or unset the variable."
        )
    # Addresses that gloo will use anyway come before those that reach the master.
    addresses = {note.machine: note.address for note in notes if note.address}
    sources = {note.machine: note.source for note in notes if note.source}
    peers = [*list(addresses.items())[:2], *list(sources.items())[:2]]
    return Comparison(several_hosts=len({note.machine for note in notes}) > 1, peers=peers)


def assign_probes(notes: Sequence[Introduction], listeners: Sequence[Listener]) -> dict[int, list[Probe]]:
    """By the rank that makes them. One rank speaks for all at its address."""
    speakers: dict[tuple[str, str | None], int] = {}
    for rank, (note, listener) in enumerate(zip(notes, listeners)):
        speakers.setdefault((note.machine, listener.address), rank)
    ring = list(speakers.values())
    probes: dict[int, list[Probe]] = {rank: [] for rank in ring}
    for place, rank in enumerate(ring):
        for peer in {ring[(place + step) % len(ring)] for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)} - {rank}:
            address, _, port = listeners[peer]
            if address and port:
                probes[rank].append(Probe(peer, address, port))
    return probes


def doubt(
    notes: Sequence[Introduction], listeners: Sequence[Listener], failures: Sequence[Sequence[tuple[int, str]]]
) -> Doubt | None:
    """For ranks on several hosts. `failures` has, for each rank, the peers that it could not reach, and why."""
    advice = f"set {IFNAME} to an interface on a network that the hosts share."
    on_loopback = [it.origin if it.address and is_loopback(it.address) else None for it in listeners]
    if any(on_loopback):
        where = _first(f"on {who}, {why}" for why, who in _grouped(notes, on_loopback))
        # gloo opens each connection from one side, so a single host may get by with calling the others.
        machines = {note.machine for note, why in zip(notes, on_loopback) if why}
        text = f"gloo would listen on loopback, which no other host can reach: {where}. On each, {advice}"
        return Doubt(text, is_certain=len(machines) > 1)
    lines = [
        f"{notes[rank].host} (rank {rank}, {listeners[rank].address}) cannot reach "
        f"{notes[peer].host} (rank {peer}) at {listeners[peer].address} ({why})"
        for rank, failed in enumerate(failures)
        for peer, why in failed
    ]
    if lines:
        return Doubt(f"gloo's addresses do not connect: {_first(lines)}. Open the firewall between them, or {advice}")
    untried = _grouped(notes, [None if it.port else it.origin for it in listeners])
    if untried:
        where = _first(f"on {who}, where {why}" for why, who in untried)
        return Doubt(f"gloo's address could not be tried {where}. If it is wrong, {advice}")
    if len({":" in str(it.address) for it in listeners}) > 1:
        return Doubt(f"gloo's addresses do not connect: some are IPv4, and some IPv6. On each host, {advice}")
    return None


def _grouped(notes: Sequence[Introduction], values: Sequence[str | None]) -> list[tuple[str, str]]:
    """Each value, the rarest first, with the hosts and ranks that have it."""
    groups: dict[str, dict[str, list[int]]] = {}
    for rank, (note, value) in enumerate(zip(notes, values)):
        if value:
            groups.setdefault(value, {}).setdefault(note.host, []).append(rank)
    return [
        (value, _first((f"{host} ({_ranks(ranks)})" for host, ranks in hosts.items()), ", "))
        for value, hosts in sorted(groups.items(), key=lambda group: len(group[1]))
    ]


def _ranks(ranks: Sequence[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + _first(map(str, ranks), ", ")


def _first(items: Iterable[str], separator: str = "; ", most: int = 8) -> str:
    listed = list(items)
    return separator.join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
