"""A stop: the offers that a manager has ended with, as `hashes` and the console read them back."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Iterable, Mapping, NamedTuple, Sequence

from ..files import is_finished_folder
from .differences import Difference
from .folders import FINISHED, NO_FOLDER, Folders
from .ids import IdFinder
from .memory import Memory
from .offers import Offer, OldFolder


class LaterJob(NamedTuple):
    """A job that depends on an offer. Its name can stand for the offers before it."""

    links: Sequence[str]
    creators: Sequence[str]  # only those that are offers, or later jobs too


class Stop(NamedTuple):
    """Why one manager has stopped."""

    configs: Sequence[str]
    time: float
    offers: Sequence[Offer]
    later_jobs: Mapping[str, LaterJob]  # each after those that it depends on
    work: str  # the work folder, from the setup
    has_tags: bool  # JOB_USE_TAGS_IN_PATH

    @classmethod
    def from_json(cls, saved: Sequence[Any]) -> Stop:
        """Rebuild a stop from the nested lists that JSON has made of it."""
        stop = cls(*saved)
        offers = []
        for offer in (Offer(*fields) for fields in saved[2]):
            old, *others = map(_old_folder_from_json, (offer.old, *offer.others))
            offers.append(offer._replace(old=old, others=others))
        later_jobs = {job: LaterJob(*fields) for job, fields in stop.later_jobs.items()}
        return stop._replace(offers=offers, later_jobs=later_jobs)

    def folders(self, setup: Path) -> Folders:
        """Return the job folders as they are now."""
        finder = IdFinder([offer.job for offer in self.offers], self.has_tags)
        return Folders(os.path.normpath(setup / self.work), finder)

    def jobs_before(self, later_jobs: Iterable[str]) -> set[str]:
        """Return the offers' jobs and the later jobs that these depend on."""
        found: set[str] = set()
        waiting = list(later_jobs)
        while waiting:
            creators = set(self.later_jobs[waiting.pop()].creators) - found
            found |= creators
            waiting += creators & self.later_jobs.keys()
        return found

    def jobs_after(self, offers: Iterable[Offer]) -> set[str]:
        """Return the later jobs that depend on these offers."""
        found = {offer.job for offer in offers}
        for job, later in self.later_jobs.items():
            if not found.isdisjoint(later.creators):
                found.add(job)
        return found & self.later_jobs.keys()

    def unanswered(self, memory: Memory) -> list[Offer]:
        """Return the offers that the user has neither kept nor renewed."""
        return [offer for offer in self.offers if not _is_answered(offer, memory)]

    def open_offers(self, setup: Path, memory: Memory) -> list[Offer]:
        """Return the unanswered offers that are still true."""
        folders = self.folders(setup)
        in_use = memory.seen.union(memory.kept_folders()) - set(memory.chosen.values())
        offers = [offer for offer in self.unanswered(memory) if offer.old.id not in in_use]
        return [offer for offer in offers if _is_as_shown(offer, folders)]


def _old_folder_from_json(saved: Sequence[Any]) -> OldFolder:
    folder = OldFolder(*saved)
    return folder._replace(differences=[Difference(*fields) for fields in folder.differences])


def _is_answered(offer: Offer, memory: Memory) -> bool:
    """Say whether the user has pinned the job since, or declined the offer's folder."""
    if memory.pins.get(offer.recipe_id, offer.recipe_id) != offer.job:
        return True
    is_declined = offer.old.id in memory.declined.get(offer.recipe_id, ())
    return is_declined and offer.old.id not in memory.chosen.values()


def _is_as_shown(offer: Offer, folders: Folders) -> bool:
    """Say whether the old folder is still there, and the job has not finished in another since."""
    if folders.path(offer.old.id) is None and offer.old.progress != NO_FOLDER.text:
        return False
    present = folders.path(offer.job)
    return present is None or offer.progress == FINISHED or not is_finished_folder(present)
