"""What rank 0 concludes from the notes of all ranks. Pure, and of bounded length however many ranks there are."""

from __future__ import annotations

from typing import Iterable, NamedTuple, Sequence

from ..hooking.report import tagged


class RankReport(NamedTuple):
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


def compare(notes: Sequence[RankReport]) -> Comparison:
    refusals = grouped(notes, [note.refusal for note in notes])
    if len({note.backend for note in notes}) > 1:
        sides = grouped(notes, [f"{note.backend!r} ({note.reason})" for note in notes])
        text = (
            "The ranks would use different backends, and could not talk: "
            + shortened(f"{who} would use {what}" for what, who in sides)
            + ". Repair or exclude the host that differs: check its nvidia-smi, CUDA_VISIBLE_DEVICES and torch."
        )
        return Comparison(tagged("backends-differ", text) + "".join(f" On {who}: {what}" for what, who in refusals[:1]))
    if refusals:
        return Comparison(f"On {refusals[0][1]}: {refusals[0][0]}")
    if "gloo" not in notes[0].backend:
        return Comparison()
    errors = grouped(notes, [note.gloo_error for note in notes])
    if errors:
        where = shortened(f"on {who}, {what}" for what, who in errors)
        advice = "Name one of the host's interfaces exactly (gloo takes no prefix, ^ or =), or unset the variable."
        return Comparison(gloo_error=tagged("gloo-interface", f"gloo cannot start: {where}. {advice}"))
    # Addresses that gloo will use anyway come before those that reach the master.
    addresses = {note.machine: note.address for note in notes if note.address}
    sources = {note.machine: note.source for note in notes if note.source}
    peers = [*list(addresses.items())[:2], *list(sources.items())[:2]]
    return Comparison(several_hosts=len({note.machine for note in notes}) > 1, peers=peers)


def grouped(notes: Sequence[RankReport], values: Sequence[str | None]) -> list[tuple[str, str]]:
    """Each value, the rarest first, with the hosts and ranks that have it."""
    groups: dict[str, dict[str, list[int]]] = {}
    for rank, (note, value) in enumerate(zip(notes, values)):
        if value:
            groups.setdefault(value, {}).setdefault(note.host, []).append(rank)
    return [
        (value, shortened((f"{host} ({_ranks(ranks)})" for host, ranks in hosts.items()), ", "))
        for value, hosts in sorted(groups.items(), key=lambda group: len(group[1]))
    ]


def _ranks(ranks: Sequence[int]) -> str:
    return ("rank " if len(ranks) == 1 else "ranks ") + shortened(map(str, ranks), ", ")


def shortened(items: Iterable[str], separator: str = "; ", most: int = 8) -> str:
    listed = list(items)
    return separator.join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")
