"""The words of a stop, which the manager and `hashes` both print."""

from __future__ import annotations

import collections
import re
import shlex
from typing import Counter, Iterable, NamedTuple, Sequence

from ...hooking.report import counted, shortened
from ..files import PINS
from .differences import Difference
from .folders import NO_FOLDER
from .offers import Offer
from .stops import Stop

COMMAND = "returnn-dist-compat hashes"
_INDEX = re.compile(r"(?<=\[)\d+(?=\])")


class Change(NamedTuple):
    """One old value and one new value, with every place and job in which they stand so."""

    example: Difference
    places: Counter[str]
    jobs: set[str]


def changes_in(offers: Iterable[Offer]) -> dict[str, Change]:
    """Return the differences of these offers, by their ids."""
    changes: dict[str, Change] = {}
    for offer in offers:
        for difference in offer.old.differences:
            change = changes.setdefault(
                difference.id, Change(difference, collections.Counter(), set())
            )
            change.places[difference.place] += 1
            change.jobs.add(offer.recipe_id)
    return changes


def listing(stop: Stop, offers: Sequence[Offer], last_change: Sequence[str]) -> list[str]:
    """Return the lines that show these offers, and all of their differences."""
    head = f"Hashes have moved. An old folder is on offer for {counted(len(offers), 'job')}"
    if later := stop.jobs_after(offers):
        head += f", with {counted(len(later), 'later job')} waiting"
    lines = [f"{head}.", _cause(last_change)]
    for offer in sorted(offers, key=lambda offer: (not offer.name, offer.name)):
        lines.append(f"    {title(offer)}")
        lines += [f"        {line}" for line in _details(offer)]
    changes = changes_in(offers)
    if changes:
        lines.append("What differs:")
    for change_id, change in changes.items():
        places = counted(sum(change.places.values()), "place")
        where = f"in {places} of {counted(len(change.jobs), 'job')}"
        lines.append(f"    {change_id}  {change.example.change}  ({where})")
        lines += [f"        {place}" for place in _grouped_places(change.places)]
    return lines


def ways_to_answer(offers: Sequence[Offer], by_name: bool = False) -> list[str]:
    """Return the exact commands. `by_name` is for a stop that a bare command does not reach."""
    names = [offer.recipe_id for offer in offers] if by_name else []
    accepted = [word for it in changes_in(offers) for word in ("--accept", it)]
    equal = sum(not offer.old.differences for offer in offers)
    ways = {}
    if equal:
        ways[("--keep", *names)] = f"keeps {counted(equal, 'job')} with equal arguments"
    if accepted:
        ways[("--keep", *names, *accepted)] = "keeps all, if no difference matters to a result"
    ways[("--renew", *names)] = "keeps none, and lets the jobs run under their new hashes"
    lines = [f"Choose in the setup's folder. A job's name narrows the choice. Pins go to {PINS}."]
    for words, effect in ways.items():
        lines += [f"    # {effect}", f"    {COMMAND} {shlex.join(words)}"]
    return lines


def refusal(job: str, folder: str) -> str:
    """Say that the folder of a `--keep NAME OLD_FOLDER` cannot be offered."""
    return (
        f"{job} cannot have the folder {folder}, which you have chosen. That folder is gone, "
        "belongs to another job of the graph, or was made from other inputs. The choice is "
        "dropped, so the next start goes on without it."
    )


def title(offer: Offer) -> str:
    """Name an offer's job."""
    return f"{offer.name} ({offer.job})" if offer.name else offer.job


def _cause(last_change: Sequence[str]) -> str:
    """Return the sentence that says which software has changed."""
    if not last_change:
        return "There is no record of other software. An edit to a recipe looks the same."
    return f"The last change of software: {shortened(list(last_change), ', ', most=30)}."


def _details(offer: Offer) -> list[str]:
    """Return the lines below an offer's title: progress, differences and other folders."""
    lines = [f"old folder: {offer.old.id} ({offer.old.progress})"]
    if offer.progress != NO_FOLDER.text:
        lines.append(f"present folder: {offer.progress}")
    ids = dict.fromkeys(difference.id for difference in offer.old.differences)
    lines.append(f"differs by: {', '.join(ids)}" if ids else "the arguments are equal")
    if offer.results and offer.old.results:
        for option, results in (("--keep", offer.results), ("--renew", offer.old.results)):
            unused = f"{counted(len(results), 'result')} unused"
            lines.append(f"{option} leaves {unused}: {shortened(list(results), ', ')}")
    for other in offer.others:
        lines.append(f"or, by `--keep NAME OLD_FOLDER`: {other.id} ({other.progress})")
    return lines


def _grouped_places(places: Counter[str]) -> list[str]:
    """Return each place, with those that differ only in a list's index in one line."""
    groups: dict[str, list[str]] = {}
    for place in places:
        groups.setdefault(_INDEX.sub("*", place), []).append(place)
    lines = []
    for pattern, members in groups.items():
        place = members[0] if len(members) == 1 else pattern
        count = sum(places[member] for member in members)
        lines.append(f"{place} ({count} times)" if count > 1 and len(groups) > 1 else place)
    return lines
