"""`hashes`: show the offers that a manager has stopped with, and keep or renew them."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any, Sequence

from ..hooking.report import counted
from ..sisyphus.files import PINS
from ..sisyphus.hashes import messages, pins
from ..sisyphus.hashes.choices import BadChoice, Choices
from ..sisyphus.hashes.offers import Offer
from ..sisyphus.hashes.stops import Stop
from ..sisyphus.hashes.store import Store
from . import Status

_NOT_LOOKED = (
    "No manager has looked at this setup with this release of the package yet. Start it: if a "
    "hash has moved, it stops before it submits a job."
)


def run(
    keep: bool, renew: bool, accept: Sequence[str], names: Sequence[str], as_json: bool
) -> Status:
    """Run the command in the setup that is the working directory."""
    setup = Path.cwd()
    if not any((setup / name).exists() for name in ("settings.py", "work", PINS)):
        print("This is no Sisyphus setup. Run this in the folder of settings.py.", file=sys.stderr)
        return Status.BAD_INPUT
    store = Store(setup)
    accepted = re.findall(r"[^\s,]+", " ".join(accept).lower())
    try:
        choices = _choose(store, keep, renew, accepted, names)
    except (pins.Damaged, BadChoice, OSError) as error:
        print(error, file=sys.stderr)
        return Status.BAD_INPUT

    if as_json:
        print(json.dumps(_as_json(choices), indent=2))
    elif keep or renew:
        _print_what_was_done(choices)
        if any(map(choices.open_offers, choices.stops)) or not choices.has_changed:
            _print_stops(store, choices)
    else:
        _print_stops(store, choices)
        print(f"{counted(len(choices.pins), 'pin')} in {PINS}")
        for pin in choices.pins.values():
            print(f"    {pins.line_of(pin)}")
    return Status.NO if choices.left else Status.OK


def _choose(
    store: Store, keep: bool, renew: bool, accepted: Sequence[str], names: Sequence[str]
) -> Choices:
    """Check the options, and save what they choose."""
    if accepted and not keep:
        raise BadChoice("--accept goes with --keep.")
    if names and not (keep or renew):
        raise BadChoice("A NAME goes with --keep or --renew.")
    if not (keep or renew) or not (names or accepted or store.stops()):
        return Choices(store)
    with store.locked():
        choices = Choices(store)
        if keep:
            choices.keep(names, accepted)
        else:
            choices.renew(names)
        choices.save()
    return choices


def _print_what_was_done(choices: Choices) -> None:
    if choices.kept:
        print(f"Pinned {counted(len(choices.kept), 'job')} in {PINS}. Commit that file.")
        for offer in choices.kept:
            print(f"    {pins.line_of(pins.Pin(offer.recipe_id, offer.old.id, offer.name))}")
    if choices.renewed:
        print(f"Declined the old folders of {counted(len(choices.renewed), 'job')}.")
        for offer in choices.renewed:
            print(f"    {messages.title(offer)}")
    if choices.taken_back:
        print(f"Took back {counted(len(choices.taken_back), 'pin')}.")
        for pin in choices.taken_back:
            print(f"    {pins.line_of(pin)}")
    for folder in choices.to_compare:
        print(f"Chose {folder}. The manager will show its difference, for you to keep or renew.")
    if choices.left:
        print(f"Left {counted(len(choices.left), 'job')}, as a difference is not accepted.")
    if choices.has_changed:
        if not choices.stops or not choices.open_offers(choices.stops[0]):
            print("Next: start the manager.")
    elif not choices.left:
        print("Nothing was changed.")


def _print_stops(store: Store, choices: Choices) -> None:
    """Print each stop's open offers, with the commands that answer them."""
    is_any_waiting = False
    for stop in choices.stops:
        manager = f"manager of {', '.join(stop.configs)}"
        offers = choices.open_offers(stop)
        stale = len(stop.unanswered(choices.memory)) - len(offers)
        is_any_waiting |= bool(offers or stale)
        if offers:
            print(f"The {manager} waits for a choice.")
            print(*messages.listing(stop, offers, choices.memory.last_change), sep="\n")
            print(*messages.ways_to_answer(offers, by_name=stop is not choices.stops[0]), sep="\n")
        if stale:
            print(f"Out of date: {counted(stale, 'offer')} of the {manager}. Start it again.")
    if not store.has_memory() or not choices.memory.software:
        print(_NOT_LOOKED)
    elif not is_any_waiting:
        print("No moved job is waiting for a choice.")


def _as_json(choices: Choices) -> dict[str, Any]:
    waiting = [(stop, offer) for stop in choices.stops for offer in choices.open_offers(stop)]
    offers = {(offer.recipe_id, offer.old.id): offer for _, offer in waiting}  # configs share jobs
    values = [
        {"id": key, "old": it.example.old, "new": it.example.new, "count": sum(it.places.values())}
        for key, it in messages.changes_in(offers.values()).items()
    ]
    return {
        "changes": choices.memory.last_change if waiting else [],
        "moved": [_offer_as_json(stop, offer) for stop, offer in waiting],
        "values": values,
        "pins": [
            {"new": pin.new, "old": pin.old, "name": pin.note or None}
            for pin in choices.pins.values()
        ],
    }


def _offer_as_json(stop: Stop, offer: Offer) -> dict[str, Any]:
    return {
        "new": offer.recipe_id,
        "old": offer.old.id,
        "name": offer.name or None,
        "candidates": [folder.id for folder in (offer.old, *offer.others)],
        "earliest": True,
        "differences": [f"{it.place}: {it.change}" for it in offer.old.differences],
        "configs": stop.configs,
    }
