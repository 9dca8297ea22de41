"""Turn the guesses into offers. This is the whole decision, and a pure function."""

from __future__ import annotations

import functools
import heapq
from typing import Iterable, NamedTuple, Sequence

from . import pins
from .comparison import Comparison
from .differences import Difference
from .folders import Folders
from .graph import Graph, Node, dependants
from .memory import Memory
from .pairing import Evidence, Guess, Ids, Pairing

_MOST_FOLDERS = 5  # of one guess that are compared with the job
_UNKNOWN_INPUTS = Difference(
    "the inputs", "(unknown: the old folder or its file `info` is gone)", "(today's inputs)"
)


class OldFolder(NamedTuple):
    """A folder that a job can be pinned to, and all that differs between the two."""

    id: str
    progress: str
    differences: Sequence[Difference]
    # The results that stem from it. They are listed only where the job's present folder has one.
    results: Sequence[str] = ()


class Offer(NamedTuple):
    """One job of the graph, and the old folder that `--keep` would give it."""

    job: str  # its id in the graph
    recipe_id: str  # its id without its own pin, which a new pin starts from
    links: Sequence[str]
    progress: str  # of the folder that it has now
    old: OldFolder
    others: Sequence[OldFolder] = ()  # which `--keep NAME OLD_FOLDER` can choose instead
    results: Sequence[str] = ()  # those that stem from the folder that it has now

    @property
    def name(self) -> str:
        """Its alias, or else its output. Empty if it has neither."""
        return self.links[0].partition("/")[2] if self.links else ""


class Findings(NamedTuple):
    """What a look at the graph has found."""

    offers: list[Offer]
    moved: int  # how many jobs would run, and seem to have had another id, offered or not
    refused: dict[str, str]  # by job, the folder that the user has chosen and that does not fit


class _Candidate(NamedTuple):
    """A job and a folder with its inputs, compared."""

    job: str
    folder: OldFolder
    evidence: Evidence
    has_result: bool
    time: float

    def rank(self) -> tuple[object, ...]:
        """Sort the best first: the user's choice, a result, equal arguments, strong evidence."""
        changes = len({difference.id for difference in self.folder.differences})
        is_chosen = self.evidence is Evidence.CHOSEN
        order = not is_chosen, not self.has_result, changes > 0, self.evidence, changes
        return (*order, -self.time, self.job, self.folder.id)

    @property
    def may_be_offered(self) -> bool:
        """Whether it may be the offer itself, and not only one of the other folders."""
        return self.evidence is not Evidence.EARLIER_NAME or not self.folder.differences


def find_offers(
    graph: Graph, to_run: set[str], folders: Folders, memory: Memory, comparison: Comparison
) -> Findings:
    """Decide what the manager has to ask. `to_run` are the unfinished jobs that it would start."""
    pairing = Pairing(graph, folders, memory, comparison)
    guesses = pairing.guesses(to_run)
    renewed = {it.id for it in graph.values() if it.id in memory.declined and not it.is_pinned}
    after_renewed = dependants(graph, renewed)
    for job in after_renewed & guesses.keys():  # an old folder cannot stem from a renewed job
        guesses[job] = [it for it in guesses[job] if pairing.tells_its_inputs(it)]
    matching = _Matching(graph, folders, memory, comparison, pairing)
    offers = matching.offers(guesses)

    # A job after an offer has inputs that are not settled yet. Its turn comes at the next start.
    later = dependants(graph, set(offers))
    ready = [offers[job] for job in graph if job in offers and job not in later]
    refused = {}
    for node in graph.values():
        chosen = pairing.chosen_for(node)
        if chosen not in ("", node.id) and node.id not in later:
            if node.id not in offers or offers[node.id].old.id != chosen:
                refused[node.id] = chosen
    moved = pairing.moved | (to_run & (renewed | after_renewed))
    return Findings([matching.with_results(offer) for offer in ready], len(moved), refused)


class _Matching:
    """Gives each job its best folder, and each folder to one job at most."""

    def __init__(
        self,
        graph: Graph,
        folders: Folders,
        memory: Memory,
        comparison: Comparison,
        pairing: Pairing,
    ) -> None:
        self._graph = graph
        self._folders = folders
        self._memory = memory
        self._comparison = comparison
        self._pairing = pairing
        self._rivals: dict[Ids, list[Node]] = {}  # the jobs that share a guess
        self._lookalikes = functools.lru_cache(None)(self._index_lookalikes)

    def offers(self, guesses: dict[str, list[Guess]]) -> dict[str, Offer]:
        """Return the offer of each job that has one."""
        for job, of_job in guesses.items():
            for guess in of_job:
                self._rivals.setdefault(guess.folders, []).append(self._graph[job])
        candidates = {job: self._candidates(self._graph[job], guesses[job]) for job in guesses}
        best: dict[str, OldFolder] = {}
        taken = set()
        everyone = (it for of_job in candidates.values() for it in of_job if it.may_be_offered)
        for candidate in sorted(everyone, key=_Candidate.rank):
            if candidate.job not in best and candidate.folder.id not in taken:
                best[candidate.job] = candidate.folder
                taken.add(candidate.folder.id)
        offers = {}
        for job, folder in best.items():
            node = self._graph[job]
            ranked = sorted(candidates[job], key=_Candidate.rank)
            others = [it.folder for it in ranked if it.folder.id not in taken]
            progress = self._pairing.progress(job).text
            offers[job] = Offer(job, node.recipe_id, node.links, progress, folder, others)
        return offers

    def with_results(self, offer: Offer) -> Offer:
        """Where both folders hold work, add what each answer would leave unused."""
        if not self._pairing.progress(offer.job).has_result:
            return offer
        old, *others = [
            it._replace(results=self._results(it.id)) for it in (offer.old, *offer.others)
        ]
        return offer._replace(old=old, others=others, results=self._results(offer.job))

    def _results(self, job: str) -> list[str]:
        """Return the folders with a result, among a job's own and all that were made from it."""
        line = [job, *sorted(self._folders.made_from([job]))]
        return [folder for folder in line if self._pairing.progress(folder).has_result]

    def _candidates(self, node: Node, guesses: list[Guess]) -> list[_Candidate]:
        """Compare a job with the folders of its guesses, each under its best evidence."""
        found: dict[str, _Candidate] = {}
        for guess in sorted(guesses, key=lambda guess: guess.evidence):
            for folder in self._shortlist(node, guess):
                if folder not in found and self._is_possible(node, folder, guess.evidence):
                    found[folder] = self._compare(node, folder, guess.evidence)
        return list(found.values())

    def _is_possible(self, node: Node, folder: str, evidence: Evidence) -> bool:
        """Say whether the pin would be valid, and a folder that the user chose exists."""
        is_a_wrong_choice = evidence is Evidence.CHOSEN and self._folders.path(folder) is None
        return pins.is_valid(node.recipe_id, folder) and not is_a_wrong_choice

    def _compare(self, node: Node, folder: str, evidence: Evidence) -> _Candidate:
        """Return a folder with its progress, and with all that differs from the job."""
        differences = list(self._comparison.differences(node, folder))
        version = self._memory.versions.get(folder)
        if version != node.version:
            old = f"__sis_version__ = {version or 'None, or not recorded'}"
            differences.append(Difference("the class", old, f"__sis_version__ = {node.version}"))
        if self._folders.read(folder).inputs is None:
            differences.append(_UNKNOWN_INPUTS)
        progress = self._pairing.progress(folder)
        old_folder = OldFolder(folder, progress.text, differences)
        return _Candidate(node.id, old_folder, evidence, progress.has_result, progress.time)

    def _shortlist(self, node: Node, guess: Guess) -> Iterable[str]:
        """Return the few folders of a guess that are worth a full comparison."""
        if len(guess.folders) <= _MOST_FOLDERS or guess.evidence is not Evidence.PLACE:
            return self._newest(guess.folders)
        shared, by_words = self._lookalikes(guess.folders)
        words = self._comparison.words_of_job(node) & shared
        if words in by_words:
            return self._newest(by_words[words])
        nearest = heapq.nsmallest(_MOST_FOLDERS, by_words, key=lambda other: len(other ^ words))
        return self._newest(folder for other in nearest for folder in by_words[other])

    def _newest(self, folders: Iterable[str]) -> list[str]:
        """Return a few of the folders: those with a result first, and then the newest."""

        def rank(folder: str) -> tuple[bool, float, str]:
            progress = self._pairing.progress(folder)
            return progress.has_result, progress.time, folder

        return heapq.nlargest(_MOST_FOLDERS, folders, key=rank)

    def _index_lookalikes(
        self, folders: Ids
    ) -> tuple[frozenset[int], dict[frozenset[int], list[str]]]:
        """Group folders by the words of their arguments that can tell one from another.

        Those are the words that some of the folders have, and some of the rival jobs too. What the
        new software has changed in all of them is on one side only, and so drops out.
        """
        of_folders = {it: self._comparison.words_of_folder(it) for it in sorted(folders)}
        of_jobs = frozenset().union(*map(self._comparison.words_of_job, self._rivals[folders]))
        shared = frozenset().union(*of_folders.values()) & of_jobs
        shared -= frozenset.intersection(*of_folders.values())
        by_words: dict[frozenset[int], list[str]] = {}
        for folder, words in of_folders.items():
            by_words.setdefault(words & shared, []).append(folder)
        return shared, by_words
