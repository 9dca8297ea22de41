"""The manager's graph as plain data. Looking at it calls nothing of a recipe."""

from __future__ import annotations

import os
import sys
from typing import Any, Dict, Mapping, NamedTuple

from ..files import Job, is_finished, sisyphus_settings
from .ids import hash_of, is_fake, kind_of


class Node(NamedTuple):
    """One job of the graph."""

    id: str  # once the pins apply
    recipe_id: str  # without its own pin
    creators: set[str]  # the jobs of the graph that make its inputs
    fake_creators: set[str]  # the folders that it uses through a fake job
    plain_inputs: list[str]  # the paths of the inputs that have no creator
    aliases: dict[str, str]  # the path of each link, with the alias as the recipe gave it
    outputs: list[str]  # the paths of the links
    reports: list[str]  # a name for its class in each report, which has no link
    version: str | None  # the text of its `__sis_version__`
    job: Job = None
    leads_to: str = ""  # for a job with no link, that of a job after it

    @property
    def links(self) -> list[str]:
        """The paths of its aliases, and then of its outputs."""
        return [*sorted(self.aliases), *sorted(self.outputs)]

    @property
    def shared_names(self) -> list[str]:
        """The names that only the memory knows, and that other jobs of its class may have too."""
        before = [f"{kind_of(self.id)} before {self.leads_to}"] if self.leads_to else []
        return [*self.reports, *before]

    @property
    def is_pinned(self) -> bool:
        """Whether it has its id from a pin."""
        return self.id != self.recipe_id


Graph = Dict[str, Node]  # by id; each job comes after those that it depends on


def snapshot(recipe_ids: Mapping[str, str]) -> Graph:
    """Return the jobs that the registered outputs depend on, without the fake ones."""
    graph: Graph = {}
    entered: dict[str, Node] = {}
    waiting = _output_jobs()
    while waiting:
        job_id = waiting[-1]._sis_id()
        if job_id in entered:
            waiting.pop()
            graph.setdefault(job_id, entered[job_id])
        else:
            entered[job_id], creators = _read_job(waiting[-1], recipe_ids.get(job_id, job_id))
            waiting += [job for job in creators if job._sis_id() not in entered]
    for target in _targets():
        _add_names(graph, target)
    name_by_later_jobs(graph)
    return graph


def name_by_later_jobs(graph: Graph) -> None:
    """Set `leads_to`. It finds a cut-off training with no alias, as no later folder names that."""
    later_links: dict[str, str] = {}
    for node in reversed(list(graph.values())):
        link = min(node.aliases or node.outputs, default="")
        if not link and node.id in later_links:
            link = later_links[node.id]
            graph[node.id] = node._replace(leads_to=link)
        for creator in node.creators if link else ():
            later_links[creator] = min(link, later_links.get(creator, link))


def size(growing: list[Job]) -> tuple[int, ...]:
    """Return numbers that change when the graph does. `growing` are the jobs with an `update`."""
    inputs = sum(len(job._sis_inputs) for job in growing)
    return len(sys.modules["sisyphus.job"].created_jobs), len(_targets()), inputs


def growing_jobs(graph: Graph) -> list[Job]:
    """Return the jobs whose `update` may let others join the graph."""
    return [node.job for node in graph.values() if node.job._sis_update_possible()]


def still_to_run(graph: Graph) -> set[str]:
    """Return the unfinished jobs that an output is waiting for."""
    needed = {job._sis_id() for job in _output_jobs()}
    unfinished = set()
    for node in reversed(list(graph.values())):
        if node.id in needed and not is_finished(node.job):
            unfinished.add(node.id)
            needed.update(node.creators)
    return unfinished


def dependants(graph: Graph, jobs: set[str]) -> set[str]:
    """Return the jobs that depend on any of these, directly or not."""
    found: set[str] = set()
    for node in graph.values():
        if not (jobs.isdisjoint(node.creators) and found.isdisjoint(node.creators)):
            found.add(node.id)
    return found


def has_a_running_config() -> bool:
    """Say whether an async config may still add jobs."""
    return bool(sys.modules["sisyphus.loader"].config_manager.reader_running())


def configs() -> list[str]:
    """Return the names of the configs that have made the graph."""
    readers = sys.modules["sisyphus.loader"].config_manager._config_readers
    return sorted({os.path.relpath(name, sisyphus_settings().BASE_DIR) for name, _ in readers})


def _targets() -> list[Any]:
    """Return the outputs and reports that the configs have registered."""
    return list(sys.modules["sisyphus.toolkit"].sis_graph.targets)


def _output_jobs() -> list[Job]:
    """Return the real jobs that make a registered output, or a value in a report."""
    creators = [path.creator for target in _targets() for path in target.required_full_list]
    return [job for job in creators if job and not _is_fake(job)]


def _is_fake(job: Job) -> bool:
    """Say whether a job only names a folder by its id, as `generic_job_output` makes them."""
    arguments = job._sis_kwargs
    return len(arguments) == 1 and is_fake(hash_of(job._sis_id()), list(arguments.values()))


def _read_job(job: Job, recipe_id: str) -> tuple[Node, list[Job]]:
    """Return a job's node, which lacks its outputs and reports, and the jobs that it uses."""
    version = getattr(type(job), "__sis_version__", None)
    version_text = None if version is None else repr(version)
    node = Node(job._sis_id(), recipe_id, set(), set(), [], {}, [], [], version_text, job)
    creators = []
    for path in list(job._sis_inputs):
        if not path.creator:
            node.plain_inputs.append(path.path)
        elif _is_fake(path.creator):
            node.fake_creators.add(path.creator._sis_id())
        else:
            node.creators.add(path.creator._sis_id())
            creators.append(path.creator)
    for alias in job.get_aliases() or ():
        for link in _links_of(job, sisyphus_settings().ALIAS_DIR, alias):
            node.aliases[link] = alias
    return node, creators


def _add_names(graph: Graph, target: Any) -> None:
    """Enter a registered output or report in the nodes of its jobs."""
    name = getattr(target, "_output_path", None)
    if name is None:  # a callback, or what a config awaits
        return
    for path in target.required_full_list:
        node = graph.get(path.creator._sis_id()) if path.creator else None
        if node is None:
            continue
        if hasattr(target, "_sis_path"):
            node.outputs.extend(_links_of(node.job, sisyphus_settings().OUTPUT_DIR, name))
        else:
            node.reports.append(f"{kind_of(node.id)} in the report {name}")


def _links_of(job: Job, top: str, name: str) -> list[str]:
    """Return where Sisyphus links a job's alias or output: one path for each prefix."""
    return [os.path.join(top, prefix, name) for prefix in job._sis_alias_prefixes]
