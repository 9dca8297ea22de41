"""Let a manager's start pass, or stop it, and write down what follows from that."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Callable, Mapping, NamedTuple, Sequence

from ...hooking.report import counted, shortened
from ..files import PINS
from .graph import Graph, dependants
from .memory import Memory
from .store import Store

if TYPE_CHECKING:  # an ordinary start does not import it
    from .offers import Findings


class Start(NamedTuple):
    """A manager that is about to act on its graph."""

    configs: Sequence[str]
    graph: Graph
    software: Mapping[str, str]
    pins: Mapping[str, str]  # the old id for each new one
    work: str  # the work folder, from the setup
    has_tags: bool  # JOB_USE_TAGS_IN_PATH
    time: float


class Outcome(NamedTuple):
    """Whether the manager stops, and what it says. The text is empty for an ordinary start."""

    must_stop: bool
    text: str


def review(
    store: Store, memory: Memory, start: Start, find_offers: Callable[[], Findings | None]
) -> Outcome:
    """Decide on a start. `find_offers` is called once the memory knows today's software."""
    before = dict(memory.software), memory.pins, memory.fingerprints
    changes = memory.notice(start.software, start.pins)
    if any(start.pins.get(job.recipe_id, job.id) != job.id for job in start.graph.values()):
        return Outcome(True, f"{PINS} has gained a pin since this manager began. Start it again.")
    findings = find_offers()
    if findings and (findings.offers or findings.refused):
        return Outcome(True, _stop(store, memory, start, findings, is_changed=bool(changes)))

    is_new = memory.add_graph(start.graph, start.time)
    is_new |= before != (memory.software, memory.pins, memory.fingerprints)
    had_stopped = False
    with contextlib.suppress(OSError):  # as in a colleague's setup
        had_stopped = store.remove_stop(start.configs)
        if changes:
            store.remove_all_stops()
        if is_new or not store.has_memory():
            store.save_memory(memory)
    if not changes and not had_stopped:
        return Outcome(False, "")
    return Outcome(False, _all_clear(len(start.graph), findings.moved if findings else 0, changes))


def _stop(store: Store, memory: Memory, start: Start, findings: Findings, is_changed: bool) -> str:
    """Write the stop down for `hashes`, and return its text."""
    from . import messages
    from .stops import LaterJob, Stop

    offered = {offer.job for offer in findings.offers}
    later = dependants(start.graph, offered)
    waiting = later | offered
    later_jobs = {
        job.id: LaterJob(job.links, sorted(job.creators & waiting))
        for job in start.graph.values()
        if job.id in later
    }
    stop = Stop(start.configs, start.time, findings.offers, later_jobs, start.work, start.has_tags)

    lines = [messages.refusal(job, folder) for job, folder in findings.refused.items()]
    refused = set(findings.refused.values())
    memory.chosen = {key: it for key, it in memory.chosen.items() if it not in refused}
    if stop.offers:
        lines += messages.listing(stop, stop.offers, memory.last_change)
        lines += messages.ways_to_answer(stop.offers)
    try:
        if is_changed:
            store.remove_all_stops()
        store.save_memory(memory)
        store.save_stop(stop)
    except OSError as error:
        lines.append(f"First mend this, and start the manager again: {error}")
    return "\n".join(lines)


def _all_clear(jobs: int, moved: int, changes: list[str]) -> str:
    """Return the one line for a start that has found nothing to stop for."""
    outcome = f"of which {moved} will run under a new hash" if moved else "none has moved"
    cause = f" ({shortened(changes, ', ')})" if changes else ""
    return f"{counted(jobs, 'job')}, {outcome}{cause}"
