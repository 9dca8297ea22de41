"""What a setup remembers from one start of a manager to the next, for all of its configs."""

from __future__ import annotations

from typing import Any, Mapping

from ...hooking.report import counted
from ..files import PINS
from .graph import Graph
from .software import changes


class Memory:
    """Each attribute has the same name in the file."""

    def __init__(self, saved: Mapping[str, Any] | None = None) -> None:
        saved = saved or {}
        self.software: dict[str, str] = dict(saved.get("software", {}))  # empty until a first start
        self.pins: dict[str, str] = dict(saved.get("pins", {}))  # to notice when one has gone
        self.last_change: list[str] = list(saved.get("last_change", []))

        # These outlast a change of software.
        # For each alias, output and shared name: the ids to which it has led, and from when.
        self.names: dict[str, dict[str, float]] = dict(saved.get("names", {}))
        # The `__sis_version__` of each id that had one, as `job.save` does not hold it.
        self.versions: dict[str, str] = dict(saved.get("versions", {}))
        # By a job's link or id, the folder that `--keep NAME OLD_FOLDER` has asked to be shown.
        self.chosen: dict[str, str] = dict(saved.get("chosen", {}))

        # These hold only under today's software.
        self.seen: set[str] = set(saved.get("seen", []))  # the ids of the starts that have passed
        # For each recipe id whose offer was answered, the folders that the user did not take.
        self.declined: dict[str, list[str]] = dict(saved.get("declined", {}))
        # By folder, a digest of the saved arguments, so that no `job.save` is searched twice.
        self.fingerprints: dict[str, str] = dict(saved.get("fingerprints", {}))

    def as_json(self) -> dict[str, Any]:
        """Return what the constructor takes."""
        return {**vars(self), "seen": sorted(self.seen)}

    def lost_pins(self, pins: Mapping[str, str]) -> list[str]:
        """Return the recipe ids that no longer have their pin. `--renew` forgets a pin first."""
        return [new for new, old in self.pins.items() if pins.get(new) != old]

    def notice(self, software: Mapping[str, str], pins: Mapping[str, str]) -> list[str]:
        """Take in today's software and pins, and return what has changed."""
        found = changes(self.software, software)
        if lost := self.lost_pins(pins):
            found.append(f"{PINS} has lost {counted(len(lost), 'pin')}")
        if found:
            self.last_change = found
            self.seen, self.declined, self.fingerprints = set(), {}, {}
        self.software.update(software)
        self.pins = dict(pins)
        return found

    def add_graph(self, graph: Graph, now: float) -> bool:
        """Remember the graph of a start that has passed, and say whether any of it was new."""
        is_new = not self.seen.issuperset(graph)
        self.seen.update(graph)
        jobs_by_name: dict[str, set[str]] = {}
        for node in graph.values():
            if node.version is not None and not node.is_pinned:
                self.versions.setdefault(node.id, node.version)
            for name in (*node.aliases, *node.outputs, *node.shared_names):
                jobs_by_name.setdefault(name, set()).add(node.id)
            if self.chosen:  # a choice for a job that has passed is met, or it would have stopped
                for key in (*node.links, node.recipe_id):
                    is_new |= self.chosen.pop(key, None) is not None
        for name, jobs in jobs_by_name.items():
            if jobs != self.latest(name):
                self.names.setdefault(name, {}).update(dict.fromkeys(jobs, now))
                is_new = True
        return is_new

    def latest(self, name: str) -> set[str]:
        """Return the ids to which a name has led at the last start that had it."""
        times = self.names.get(name, {})
        newest = max(times.values(), default=0)
        return {job for job, time in times.items() if time == newest}

    def decline(self, recipe_id: str, folders: set[str]) -> None:
        """Remember that these folders are not to be offered to that job again."""
        declined = folders.union(self.declined.get(recipe_id, ()))
        self.declined[recipe_id] = sorted(declined - {self.pins.get(recipe_id, recipe_id)})

    def kept_folders(self) -> dict[str, str]:
        """Return the folders that `--keep` has given away under today's software, and to whom."""
        return {self.pins[new]: new for new in self.declined if new in self.pins}
