"""What rank 0 concludes from the notes of all ranks. Pure, and of bounded length however many ranks there are."""

from __future__ import annotations

from typing import Any, Dict, Iterable, Sequence

Note = Dict[str, Any]
_NEIGHBOURS = 8  # a host tries this many on either side, so up to 17 hosts try every pair


def compare(notes: Sequence[Note]) -> Note:
    """From `host`, `machine`, `backend`, `reason`, `address`, `source` and `error` of each rank."""
    if not all(notes):  # a rank has the check switched off
        return {}
    if len({note["backend"] for note in notes}) > 1:
        sides = _grouped(notes, [f"{note['backend']!r} ({note['reason']})" for note in notes])
        return {
            "mismatch": "The ranks would use different backends, and could not talk: "
            + _first(f"{who} would use {what}" for what, who in sides)
            + ". Repair or exclude the host that differs: check its nvidia-smi, CUDA_VISIBLE_DEVICES and torch."
        }
    if "gloo" not in notes[0]["backend"] or len({note["machine"] for note in notes}) == 1:
        return {}
    errors = _grouped(notes, [note["error"] for note in notes])
    if errors:
        return {
            "problem": "gloo cannot start: "
            + _first(f"on {who}, {what}" for what, who in errors)
            + ". Name one of the host's interfaces exactly (gloo takes no prefix, ^ or =), or unset the variable."
        }
    # Addresses to route towards: those that gloo will use anyway, before those that reach the master.
    peers: list[tuple[str, str]] = []
    for kind in ("address", "source"):
        peers += list({note["machine"]: note[kind] for note in notes if note[kind]}.items())[:2]
    return {"peers": peers}


def assign_probes(notes: Sequence[Note]) -> list[list[tuple[int, str, int]]]:
    """For each rank, the (rank, address, port) to connect to. One rank speaks for all at its address."""
    speakers: dict[tuple[str, str], int] = {}
    for rank, note in enumerate(notes):
        speakers.setdefault((note["machine"], note["address"]), rank)
    ring = list(speakers.values())
    probes: list[list[tuple[int, str, int]]] = [[] for _ in notes]
    for place, rank in enumerate(ring):
        near = {ring[(place + step) % len(ring)] for step in range(-_NEIGHBOURS, _NEIGHBOURS + 1)} - {rank}
        probes[rank] = [(peer, notes[peer]["address"], notes[peer]["port"]) for peer in near if notes[peer]["port"]]
    return probes


def unreachable(notes: Sequence[Note], failures: Sequence[Sequence[tuple[int, str]]]) -> str | None:
    lines = [
        f"{notes[rank]['host']} (rank {rank}, {notes[rank]['address']}) cannot reach "
        f"{notes[peer]['host']} (rank {peer}) at {notes[peer]['address']} ({why})"
        for rank, failed in enumerate(failures)
        for peer, why in failed
    ]
    if not lines:
        return None
    return (
        f"gloo's addresses do not connect: {_first(lines)}. Open the firewall between these hosts, "
        "or set GLOO_SOCKET_IFNAME to an interface on a network that they share."
    )


def _grouped(notes: Sequence[Note], values: Sequence[str | None]) -> list[tuple[str, str]]:
    """Each value, the rarest first, with the hosts and ranks that have it."""
    groups: dict[str, dict[str, list[int]]] = {}
    for rank, (note, value) in enumerate(zip(notes, values)):
        if value:
            groups.setdefault(value, {}).setdefault(note["host"], []).append(rank)
    return [
        (value, _first((f"{host} ({_ranks(ranks)})" for host, ranks in hosts.items()), ", "))
        for value, hosts in sorted(groups.items(), key=lambda group: len(group[1]))
    ]


def _ranks(ranks: Sequence[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + _first(map(str, ranks), ", ")


def _first(items: Iterable[str], separator: str = "; ", most: int = 8) -> str:
    listed = list(items)
    return separator.join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
