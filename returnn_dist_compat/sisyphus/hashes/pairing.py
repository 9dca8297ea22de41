"""Guess which old folders a job may have had. A guess is harmless: it only leads to an offer.

This is a pure function of the graph, the folders and the memory. It walks from the outputs back to
the earliest jobs. Where a job and its folder were made from different inputs, the guess passes to
those inputs, so each guess ends at a job that has moved for a reason of its own.
"""

from __future__ import annotations

import enum
import functools
from typing import FrozenSet, Iterable, Iterator, NamedTuple

from . import pins
from .comparison import Comparison
from .folders import NO_FOLDER, Folders
from .graph import Graph, Node
from .ids import kind_of
from .memory import Memory

Ids = FrozenSet[str]
_NONE: Ids = frozenset()


class Evidence(enum.IntEnum):
    """Why a folder may be a job's. The strongest comes first."""

    CHOSEN = enum.auto()  # by `--keep NAME OLD_FOLDER`
    NAME = enum.auto()  # of the folders that the job's names have led to, it was used last
    PLACE = enum.auto()  # it stood where the job stands now: before a later job, or in a report
    ARGUMENTS = enum.auto()  # its arguments are the job's; with others it does not count
    EARLIER_NAME = enum.auto()  # a name led to it before; it is listed for the user to choose


class Guess(NamedTuple):
    """Any one of these folders may be the job's."""

    folders: Ids
    evidence: Evidence


class _NameHistory(NamedTuple):
    """Where a job's aliases and outputs have led."""

    folders: list[str]  # the one that was used last comes first
    is_settled: bool  # they lead to the job itself, or the user has left that folder on purpose


class Pairing:
    """The guesses for one graph."""

    def __init__(
        self, graph: Graph, folders: Folders, memory: Memory, comparison: Comparison
    ) -> None:
        self._graph = graph
        self._folders = folders
        self._memory = memory
        self._comparison = comparison
        self._in_use = {*graph, *memory.seen, *memory.kept_folders()}
        # The lines of folders that the user has turned away from, by keeping another one.
        self._abandoned = {
            folder: True
            for node in graph.values()
            if node.is_pinned
            for folder in memory.declined.get(node.recipe_id, ())
            if folder not in graph
        }
        self.moved: set[str] = set()  # the jobs to run that seem to have had another id
        self.progress = functools.lru_cache(None)(folders.progress)
        # Thousands of jobs may share one guess, so each set of folders is indexed only once.
        self._strays = functools.lru_cache(None)(self._find_strays)
        self._with_results = functools.lru_cache(None)(self._find_with_results)
        self._by_alias = functools.lru_cache(None)(self._index_by_alias)
        self._by_inputs = functools.lru_cache(None)(self._index_by_inputs)
        self._by_fingerprint = functools.lru_cache(None)(self._index_by_fingerprint)
        self._inputs_by_kind = functools.lru_cache(None)(self._index_inputs_by_kind)
        self._behind_shared_name = functools.lru_cache(None)(self._find_behind_shared_name)

    def guesses(self, to_run: set[str]) -> dict[str, list[Guess]]:
        """Return, by job, the guesses whose folders were made from the job's own inputs."""
        fitting: dict[str, list[Guess]] = {}
        from_users: dict[str, set[Guess]] = {}
        for node in reversed(list(self._graph.values())):
            is_new = node.id in to_run and node.id not in self._memory.seen
            for guess in self._guesses_for(node, is_new, from_users.pop(node.id, set()), to_run):
                if same_inputs := self._with_inputs_of(node, guess):
                    fitting.setdefault(node.id, []).append(Guess(same_inputs, guess.evidence))
                elif guess.evidence is not Evidence.EARLIER_NAME:
                    for creator, passed_on in self._for_inputs(node, guess):
                        from_users.setdefault(creator, set()).add(passed_on)
                if is_new:
                    self.moved.add(node.id)
        return fitting

    def inputs_of(self, node: Node) -> Ids:
        """Return the folders that a job uses, as its `info` file will name them."""
        return self._folders.jobs_in(node.plain_inputs).union(node.creators, node.fake_creators)

    def tells_its_inputs(self, guess: Guess) -> bool:
        """Say whether the folders of a fitting guess are there, with their `info` files."""
        return None not in self._by_inputs(guess.folders)

    def chosen_for(self, node: Node) -> str:
        """Return the folder that the user has named for this job, or an empty string."""
        chosen = self._memory.chosen
        return next((chosen[key] for key in (*node.links, node.recipe_id) if key in chosen), "")

    def _guesses_for(
        self, node: Node, is_new: bool, from_users: set[Guess], to_run: set[str]
    ) -> list[Guess]:
        """Return a job's guesses, whatever their inputs. `is_new`: it would run, and is unseen."""
        if (chosen := self.chosen_for(node)) and chosen not in self._graph:
            return [Guess(frozenset([chosen]), Evidence.CHOSEN)]
        if not is_new and not from_users:
            return []
        declined = self._memory.declined.get(node.recipe_id, ())
        found = [guess for guess in from_users if guess.folders.isdisjoint(declined)]
        history = self._name_history(node)
        if history.folders and not history.is_settled:
            latest, *earlier = history.folders
            if is_new or any(latest in guess.folders for guess in found):
                return self._by_name(latest, earlier)
        if history.folders or history.is_settled:  # so a later job's old input was another one
            return self._alike(node, [guess.folders for guess in found])

        places = [guess.folders for guess in found if guess.evidence is not Evidence.ARGUMENTS]
        others = [guess.folders for guess in found if guess.evidence is Evidence.ARGUMENTS]
        if is_new and not declined:
            places += self._places_by_name(node)
            others.append(self._strays_for(node, to_run, has_a_place=bool(places)))
        return [Guess(it, Evidence.PLACE) for it in places] + self._alike(node, others)

    def _by_name(self, latest: str, earlier: list[str]) -> list[Guess]:
        """Guess the folder to which a name has led last, and then its earlier, unused ones."""
        guesses = [Guess(frozenset([latest]), Evidence.NAME)]
        if unused := frozenset(earlier) - self._in_use:
            guesses.append(Guess(unused, Evidence.EARLIER_NAME))
        return guesses

    def _name_history(self, node: Node) -> _NameHistory:
        """Return the folders to which the job's aliases and outputs have led."""
        if node.recipe_id in self._memory.declined and node.links:
            return _NameHistory([], is_settled=True)
        last_used: dict[str, float] = {}
        has_been_seen = False
        for link in node.links:
            times = self._led_to(node, link)
            if not self._memory.seen.isdisjoint(times):  # so this name has passed a start
                has_been_seen = True
                continue
            for job, time in [*times.items(), *self._set_up_with(node, link).items()]:
                last_used[job] = max(time, last_used.get(job, 0), self.progress(job).time)

        def rank(job: str) -> tuple[bool, float, str]:
            return job == node.id or self.progress(job).has_result, last_used[job], job

        usable = [job for job in last_used if job == node.id or self._is_usable(node, job)]
        ranked = sorted(usable, key=rank, reverse=True)
        if not ranked:
            return _NameHistory([], is_settled=has_been_seen)
        if ranked[0] in self._in_use:
            return _NameHistory(ranked, is_settled=True)
        if not rank(ranked[0])[0]:  # with no result to save, leave the job's inputs alone
            ranked = [it for it in ranked if self._folders.read(it).inputs == self.inputs_of(node)]
        return _NameHistory(ranked, is_settled=False)

    def _led_to(self, node: Node, link: str) -> dict[str, float]:
        """Return the ids to which the memory and the link itself say that it has led, and when.

        The job's own id counts only from the memory: a stock manager may have made the link.
        """
        times = dict(self._memory.names.get(link, {}))
        target = self._folders.link(link)
        if target and target.job != node.id:
            times[target.job] = max(target.time, times.get(target.job, 0))
        return {job: time for job, time in times.items() if kind_of(job) == kind_of(node.id)}

    def _set_up_with(self, node: Node, link: str) -> dict[str, float]:
        """Return the folders whose `info` has this alias, if it is in no subfolder of aliases."""
        alias = node.aliases.get(link)
        if alias is None or _is_in_a_subfolder(link, alias):
            return {}
        return dict.fromkeys(self._by_alias(kind_of(node.id)).get(alias, _NONE), 0)

    def _places_by_name(self, node: Node) -> list[Ids]:
        """Return the folders behind those names of a job that other jobs have too.

        Among them is an alias as `info` has it, without ALIAS_AND_OUTPUT_SUBDIR. Many experiments
        may share that, so it counts only for a link that a manager has made before.
        """
        names = self._memory.names
        if any(node.id in names.get(name, ()) for name in node.shared_names):
            return []  # this id has passed a start, so it has not moved
        if not self._memory.seen.isdisjoint(names.get(node.leads_to, ())):
            return []  # its experiment has passed a start, so this is an edit
        places = [self._behind_shared_name(name) for name in node.shared_names]
        for link, alias in node.aliases.items():
            if _is_in_a_subfolder(link, alias) and self._folders.link(link):
                places.append(self._by_alias(kind_of(node.id)).get(alias, _NONE))
        return list(filter(None, places))

    def _find_behind_shared_name(self, name: str) -> Ids:
        """Return the unused folders with a result that a later job's name remembers."""
        return self._with_results(frozenset(self._memory.latest(name) - self._in_use))

    def _find_with_results(self, jobs: Ids) -> Ids:
        return frozenset(job for job in jobs if self.progress(job).has_result)

    def _strays_for(self, node: Node, to_run: set[str], has_a_place: bool) -> Ids:
        """Return the unused folders of the job's class that are worth opening."""
        strays = self._strays(kind_of(node.id))
        same_inputs = self._by_inputs(strays).get(self.inputs_of(node), _NONE)
        if has_a_place or not to_run.isdisjoint(node.creators):
            return same_inputs
        if self._memory.seen.issuperset(node.creators) or self._alike(node, [same_inputs]):
            return same_inputs
        return self._with_results(strays)  # a stock manager may have made an input again

    def _alike(self, node: Node, candidates: list[Ids]) -> list[Guess]:
        """Keep the folders with the job's arguments, whichever folders their inputs came from."""
        guesses = []
        for folders in filter(None, candidates):
            equal = self._by_fingerprint(folders).get(self._comparison.fingerprint_of_job(node))
            if equal and (alike := self._of_the_same_version(node, equal)):
                guesses.append(Guess(alike, Evidence.ARGUMENTS))
        return guesses

    def _of_the_same_version(self, node: Node, folders: Ids) -> Ids:
        """Leave out the folders from before the user's own change of `__sis_version__`."""
        if self._seen_versions.get(kind_of(node.id), set()) - {node.version}:
            return frozenset(it for it in folders if self._memory.versions.get(it) == node.version)
        versions = self._memory.versions
        return frozenset(it for it in folders if versions.get(it, node.version) == node.version)

    @functools.cached_property
    def _seen_versions(self) -> dict[str, set[str | None]]:
        """By class, the versions that graphs have had under today's software."""
        versions: dict[str, set[str | None]] = {}
        for job in self._memory.seen - set(self._memory.pins.values()):
            versions.setdefault(kind_of(job), set()).add(self._memory.versions.get(job))
        return versions

    def _with_inputs_of(self, node: Node, guess: Guess) -> Ids:
        """Return the guess's folders that have the job's inputs, or else those that do not say."""
        by_inputs = self._by_inputs(guess.folders)
        return by_inputs.get(self.inputs_of(node)) or by_inputs.get(None, _NONE)

    def _for_inputs(self, node: Node, guess: Guess) -> Iterator[tuple[str, Guess]]:
        """Yield each job before this one that the guess's folders did not use, with their input."""
        evidence = max(guess.evidence, Evidence.PLACE)
        for creator in node.creators:
            used, unused_now = self._inputs_by_kind(guess.folders).get(kind_of(creator), ((), ()))
            if creator not in used and unused_now:
                yield creator, Guess(frozenset(unused_now), evidence)

    def _is_usable(self, node: Node, job: str) -> bool:
        """Say whether the id has a folder that a pin could name, on a line that is still wanted."""
        if self.progress(job) is NO_FOLDER or not pins.is_valid(node.recipe_id, job):
            return False
        return not self._is_abandoned(job)

    def _is_abandoned(self, job: str) -> bool:
        """Say whether the folder is, or stems from, one that the user has kept another for."""
        known = self._abandoned
        waiting = [job] if known else []
        while waiting:
            folder = waiting[-1]
            inputs = self._folders.read(folder).inputs or _NONE
            unknown = [it for it in inputs - known.keys() if it not in self._graph]
            if folder not in known and unknown and unknown[0] not in waiting:
                waiting.append(unknown[0])
            else:
                known.setdefault(waiting.pop(), any(map(known.get, inputs)))
        return known.get(job, False)

    def _find_strays(self, kind: str) -> Ids:
        """Return the folders of a class that no graph uses under today's software."""
        example = self._folders.finder.examples[kind]
        unused = (job for job in self._folders.of_kind(kind) if job not in self._in_use)
        return frozenset(job for job in unused if pins.is_valid(example, job))

    def _index_by_alias(self, kind: str) -> dict[object, Ids]:
        strays = self._strays(kind)
        return _grouped((alias, it) for it in strays for alias in self._folders.read(it).aliases)

    def _index_by_inputs(self, folders: Ids) -> dict[object, Ids]:
        return _grouped((self._folders.read(folder).inputs, folder) for folder in folders)

    def _index_by_fingerprint(self, folders: Ids) -> dict[object, Ids]:
        fingerprints = ((self._comparison.fingerprint_of_folder(it), it) for it in folders)
        return _grouped(pair for pair in fingerprints if pair[0] is not None)

    def _index_inputs_by_kind(self, folders: Ids) -> dict[object, tuple[Ids, Ids]]:
        """By class, all inputs of these folders, and those among them that no graph uses now."""
        inputs = {job for folder in folders for job in self._folders.read(folder).inputs or ()}
        by_kind = _grouped((kind_of(job), job) for job in inputs)
        return {kind: (jobs, jobs - self._in_use) for kind, jobs in by_kind.items()}


def _is_in_a_subfolder(link: str, alias: str) -> bool:
    """Say whether ALIAS_AND_OUTPUT_SUBDIR stands before the alias in its link's path."""
    return link.partition("/")[2] != alias


def _grouped(pairs: Iterable[tuple[object, str]]) -> dict[object, Ids]:
    groups: dict[object, set[str]] = {}
    for key, folder in pairs:
        groups.setdefault(key, set()).add(folder)
    return {key: frozenset(folders) for key, folders in groups.items()}
