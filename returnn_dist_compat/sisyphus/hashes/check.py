"""Stop the manager before it rewrites a link or submits a job, if there is an offer to answer."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Any

from ...hooking import settings
from ...hooking.patching import Function, Patches
from ...hooking.report import say, warn
from ..files import Job, sisyphus_settings, work_folder
from . import graph as graphs
from . import keeping, software
from .graph import Graph
from .memory import Memory
from .review import Start, review
from .store import Store

if TYPE_CHECKING:  # an ordinary start does not import these
    from .folders import Folders
    from .offers import Findings


def patch(manager: Any, patches: Patches) -> None:
    """Check the graph whenever the manager is about to act on it."""
    check = _Check()

    def create_aliases(original: Function, *args: Any, **kwargs: Any) -> object:
        check()  # with -r, Sisyphus before 2024-11-28 calls this before it has a Manager
        return original(*args, **kwargs)

    def update_jobs(original: Function, *args: Any, **kwargs: Any) -> object:
        jobs = original(*args, **kwargs)  # which may let more jobs join the graph
        check()
        return jobs

    patches.wrap(manager, "create_aliases", create_aliases)
    patches.wrap(manager.Manager, "update_jobs", update_jobs)


class _Check:
    """Looks at the graph at the start, and again whenever it has grown."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reason_to_stop = ""
        self._size: tuple[int, ...] = ()
        self._growing: list[Job] = []
        self._software: dict[str, str] = {}  # as this process has found each part first
        self._passed: set[str] = set()  # the jobs that an earlier look has let through
        self._folders: Folders | None = None

    def __call__(self) -> None:
        with self._lock:
            try:
                if not self._reason_to_stop and self._size != graphs.size(self._growing):
                    self._reason_to_stop = self._look()
            except Exception as error:
                self._reason_to_stop = (
                    f"cannot check whether a hash has moved ({type(error).__name__}: {error}). "
                    f"{settings.SKIP}=hash_check starts the manager without this check."
                )
        if self._reason_to_stop:  # again in each thread that asks
            keeping.stop(self._reason_to_stop)

    def _look(self) -> str:
        """Return the reason to stop, or an empty string."""
        graph = graphs.snapshot(keeping.recipe_ids())
        self._growing = graphs.growing_jobs(graph)
        self._size = graphs.size(self._growing)
        if self._growing or graphs.has_a_running_config():
            # Load these now, as the package may be updated before the next job joins the graph.
            from . import child, messages  # noqa: F401
        if not graph or not os.path.isdir(work_folder()):  # that is for Sisyphus to make
            return ""
        store = Store.of_the_running_sisyphus()
        with store.locked():
            memory = store.memory()
            # A running manager keeps the code that it has loaded, whatever is installed later.
            self._software = {**software.current(memory.software), **self._software}
            start = Start(
                graphs.configs(),
                graph,
                self._software,
                keeping.known_pins(),
                os.path.relpath(work_folder(), store.setup),
                sisyphus_settings().JOB_USE_TAGS_IN_PATH,
                time.time(),
            )
            outcome = review(store, memory, start, lambda: self._find_offers(graph, memory))
        if outcome.must_stop:
            return outcome.text
        self._passed.update(graph)
        if outcome.text:
            say(outcome.text)
        return ""

    def _find_offers(self, graph: Graph, memory: Memory) -> Findings | None:
        """Return None where no job needs a look, as at an ordinary start."""
        unseen = graph.keys() - memory.seen - self._passed
        to_run = graphs.still_to_run(graph) if unseen or memory.chosen else set()
        if unseen.isdisjoint(to_run) and not memory.chosen:
            return None
        from .child import run_in_child
        from .comparison import Comparison, SavedJobComparison
        from .offers import find_offers

        folders = self._folders_for(graph)
        to_run -= self._passed
        blind = Comparison()
        findings = find_offers(graph, to_run, folders, memory, blind)
        if not blind.was_asked:
            return findings

        def compare() -> tuple[Findings, dict[str, str]]:
            comparison = SavedJobComparison(folders, memory.fingerprints)
            return find_offers(graph, to_run, folders, memory, comparison), comparison.fingerprints

        try:
            findings, memory.fingerprints = run_in_child(compare)
        except OSError as error:
            warn(f"the saved jobs cannot be compared ({error}). The next start tries again.")
        return findings

    def _folders_for(self, graph: Graph) -> Folders:
        """Keep what was read of the folders, until a job of another class joins the graph."""
        from .folders import Folders
        from .ids import IdFinder

        examples = [*graph, *(job for node in graph.values() for job in node.fake_creators)]
        finder = IdFinder(examples, sisyphus_settings().JOB_USE_TAGS_IN_PATH)
        if not self._folders or finder.examples.keys() - self._folders.finder.examples.keys():
            self._folders = Folders(work_folder(), finder)
        return self._folders
