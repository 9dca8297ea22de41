"""`--keep` and `--renew`. They work from what the manager has written down, and load no graph."""

from __future__ import annotations

import contextlib
import os
from typing import Iterable, Sequence

from . import pins
from .ids import IdFinder, hash_of, kind_of
from .offers import Offer
from .pins import Pin
from .stops import Stop
from .store import Store


class BadChoice(ValueError):
    """What the user has named cannot be done. Nothing was changed."""


class Choices:
    """A setup's stops and pins, which are changed in memory and then saved."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.memory = store.memory()
        self.pins = pins.read(store.setup)
        self.stops = store.stops()  # the newest first
        self._has_lost_pins = bool(self.memory.lost_pins(pins.old_ids(self.pins)))
        self.kept: list[Offer] = []
        self.left: list[Offer] = []  # which `keep` has not taken, as a difference is not accepted
        self.renewed: list[Offer] = []
        self.taken_back: list[Pin] = []
        self.to_compare: list[str] = []  # the chosen folders that the manager has yet to show

    @property
    def has_changed(self) -> bool:
        """Whether the user has chosen anything."""
        return any([self.kept, self.renewed, self.taken_back, self.to_compare])

    def open_offers(self, stop: Stop) -> list[Offer]:
        """Return the offers of a stop that can be answered."""
        return [] if self._has_lost_pins else stop.open_offers(self._store.setup, self.memory)

    def keep(self, words: Sequence[str], accepted: Iterable[str]) -> None:
        """Pin the offers whose differences are all accepted. `words` are NAMEs and OLD_FOLDERs."""
        accepted = set(accepted)
        shown = self._difference_ids()
        names = self._choose_folders(list(words))
        if unknown := accepted - shown - self._difference_ids():
            raise BadChoice(f"No open offer has a difference with the id {min(unknown)!r}.")
        offers = self._offers_named(names) if words else self._newest_offers()
        for offer in offers:
            if not accepted.issuperset(difference.id for difference in offer.old.differences):
                self.left.append(offer)
            else:
                self._pin(offer)

    def renew(self, names: Sequence[str]) -> None:
        """Decline the offers. A name that has no offer takes its job's pin back."""
        offers = [] if names else self._newest_offers()
        for name in names:
            if named := [offer for offer in self._all_offers() if _is_name_of(name, offer)]:
                offers += named
            elif named_pins := self._pins_named(name):
                self.taken_back += [pin for pin in named_pins if pin not in self.taken_back]
            else:
                raise BadChoice(self._why_not_renewed(name))
        self.renewed = list({offer.recipe_id: offer for offer in offers}.values())
        for offer in self.renewed:
            self._answer(offer, declined={it.id for it in (offer.old, *offer.others)})
        for pin in self.taken_back:
            self._set_pin(Pin(pin.new, pin.new))
            self.memory.decline(pin.new, {pin.old})

    def save(self) -> None:
        """Write the choices down. If this is cut short, the manager asks again."""
        touched = [*(offer.recipe_id for offer in self.kept), *(it.new for it in self.taken_back)]
        if touched:
            added = [self.pins[new] for new in touched if new in self.pins]
            pins.change(self._store.setup, remove=set(touched), add=added)
        self._store.save_memory(self.memory)
        for stop in self.stops:
            self._store.save_stop(stop)

    def _pin(self, offer: Offer) -> None:
        """Pin an offer's job to its old folder, unless another job has that folder."""
        if rival := self.memory.kept_folders().get(offer.old.id):
            raise BadChoice(
                f"{offer.old.id} cannot go to both {rival} and {offer.recipe_id}. "
                "Name only the job that has made it."
            )
        # The user is not asked again for a folder that they could have had on the same terms.
        is_chosen = offer.old.id in self.memory.chosen.values()
        same = [it for it in offer.others if is_chosen or it.differences == offer.old.differences]
        self._set_pin(Pin(offer.recipe_id, offer.old.id, offer.name))
        self._answer(offer, declined={offer.job, *(it.id for it in same)})
        self.kept.append(offer)

    def _set_pin(self, pin: Pin) -> None:
        """A pin from an id to itself removes that id's pin."""
        if pin.new == pin.old:
            self.pins.pop(pin.new, None)
            self.memory.pins.pop(pin.new, None)
        else:
            self.pins[pin.new] = pin
            self.memory.pins[pin.new] = pin.old

    def _answer(self, offer: Offer, declined: set[str]) -> None:
        """Remember the folders that the job is not to be offered again."""
        self.memory.decline(offer.recipe_id, declined)
        for key in (*offer.links, offer.recipe_id):
            self.memory.chosen.pop(key, None)

    def _all_offers(self) -> list[Offer]:
        return [offer for stop in self.stops for offer in self.open_offers(stop)]

    def _newest_offers(self) -> list[Offer]:
        """A command without names answers only the manager that has stopped last."""
        return self.open_offers(self.stops[0]) if self.stops else []

    def _difference_ids(self) -> set[str]:
        return {it.id for offer in self._all_offers() for it in offer.old.differences}

    def _offers_named(self, names: Sequence[str]) -> list[Offer]:
        """Return the offers of these jobs, and the offers that these jobs depend on."""
        open_offers = [(stop, self.open_offers(stop)) for stop in self.stops]
        found: dict[str, Offer] = {}
        for name in names:
            named = []
            for stop, offers in open_offers:
                earlier = stop.jobs_before(_later_jobs_named(name, stop))
                named += [it for it in offers if _is_name_of(name, it) or it.job in earlier]
            if not named and not self._pins_named(name):
                raise BadChoice(f"No open offer has the name {name!r}, or leads to it.")
            for offer in named:
                found.setdefault(offer.recipe_id, offer)
        return list(found.values())

    def _why_not_renewed(self, name: str) -> str:
        """Return the error for a name that `--renew` can do nothing with."""
        for stop in self.stops:
            earlier = stop.jobs_before(_later_jobs_named(name, stop))
            if offers := [offer for offer in self.open_offers(stop) if offer.job in earlier]:
                first = offers[0].name or offers[0].job
                return f"{name!r} has no offer yet. First keep or renew {first!r}, which it needs."
        return f"No open offer and no pin has the name {name!r}."

    def _pins_named(self, name: str) -> list[Pin]:
        """Return the pins that a name means, by alias, by id, or by where its link leads."""
        linked = self._folders_behind(name)
        found = []
        for pin in self.pins.values():
            if pin.note and _is_link(name, f"alias/{pin.note}"):
                found.append(pin)
            elif _is_id(name, pin.new) or _is_id(name, pin.old) or pin.old in linked:
                found.append(pin)
        return found

    def _folders_behind(self, name: str) -> set[str]:
        """Return where an alias or an output leads. An unfinished output has no link yet."""
        remembered = [link for link in self.memory.names if _is_link(name, link)]
        folders = {job for link in remembered for job in self.memory.latest(link)}
        finder = IdFinder(self.pins, has_tags=False)
        for link in (name, f"alias/{name}", f"output/{name}"):
            with contextlib.suppress(OSError, ValueError):
                folders.add(finder.job_in(os.readlink(self._store.setup / link)))
        return folders

    def _choose_folders(self, words: list[str]) -> list[str]:
        """Act on each pair of NAME and OLD_FOLDER, and return the names that have an offer now."""
        names = []
        while words:
            name = words.pop(0)
            key, job = self._job_named(name)
            folder = self._folder_named(words[0], job) if words and job else ""
            if not folder:
                names.append(name)
                continue
            words.pop(0)
            self.memory.chosen[key] = folder
            if self._switch_offer(job, folder):
                names.append(name)
            else:
                self.to_compare.append(folder)
        return names

    def _job_named(self, name: str) -> tuple[str, str]:
        """Return a key by which the manager finds the job, and its id. Both may be empty."""
        for stop in self.stops:
            for offer in stop.offers:
                if _is_id(name, offer.job) or any(_is_link(name, it) for it in offer.links):
                    return offer.recipe_id, offer.job
            for job in _later_jobs_named(name, stop):
                return next(iter(stop.later_jobs[job].links), job), job
        for link in self.memory.names:
            if _is_link(name, link):
                return link, min(self.memory.latest(link))
        for job in self.memory.seen.union(self.memory.pins) - set(self.memory.pins.values()):
            if _is_id(name, job):
                return job, job
        return "", ""

    def _folder_named(self, word: str, job: str) -> str:
        """Return the id, if the word is an old folder of the job's class and no offer's name."""
        kind = kind_of(job)
        name = os.path.basename(os.path.normpath(word))
        if kind_of(name) != os.path.basename(kind) or not hash_of(name):
            return ""
        if any(_is_name_of(word, offer) and offer.job != job for offer in self._all_offers()):
            return ""
        folder = f"{kind}.{hash_of(name)}"
        work = self._store.setup / (self.stops[0].work if self.stops else "work")
        if not pins.is_valid(job, folder):
            raise BadChoice(f"{word} is no job's folder. If it was moved aside, move it back.")
        if not any(path.is_dir() for path in work.glob(f"{folder}*")):  # tags may follow
            raise BadChoice(f"There is no folder {work / folder}.")
        return folder

    def _switch_offer(self, job: str, folder: str) -> bool:
        """Make the folder the job's offer, if the manager has compared the two already."""
        is_offered = False
        for index, stop in enumerate(self.stops):
            offers = []
            for offer in stop.offers:
                compared = {it.id: it for it in (offer.old, *offer.others)}
                if offer.job != job:
                    offers.append(offer)
                elif folder in compared and offer in self.open_offers(stop):
                    old = compared.pop(folder)
                    offers.append(offer._replace(old=old, others=list(compared.values())))
                    is_offered = True
            self.stops[index] = stop._replace(offers=offers)
        return is_offered


def _later_jobs_named(name: str, stop: Stop) -> list[str]:
    """Return the jobs of this name that have no offer, and wait for an earlier job's."""
    return [
        job
        for job, later in stop.later_jobs.items()
        if _is_id(name, job) or any(_is_link(name, link) for link in later.links)
    ]


def _is_name_of(name: str, offer: Offer) -> bool:
    """Say whether the user's name is one of an offer's ids, aliases or outputs."""
    if any(_is_id(name, job) for job in (offer.job, offer.recipe_id, offer.old.id)):
        return True
    return any(_is_link(name, link) for link in offer.links)


def _is_id(name: str, job: str) -> bool:
    """Accept the id, any path to its folder, and the folder's name alone."""
    path = os.path.normpath(name)
    return f"/{path}".endswith(f"/{job}") or path == os.path.basename(job)


def _is_link(name: str, link: str) -> bool:
    """Accept a link's path, and its name as the recipe gave it."""
    path = os.path.normpath(name)
    link = os.path.normpath(link)
    return path in (link, link.partition("/")[2], os.path.abspath(link))
