"""Before the manager submits a job or rewrites a link: has a hash moved?"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
from typing import Any, Iterable, Mapping

from ..hooking.patching import Function, Patches, failing_open
from ..hooking.report import warn
from . import hashes, moved_jobs
from .files import Job, is_finished
from .moved_jobs import History, creators, name_of, some
from .other_python import OtherPython

# Each Python from 3.8 on hashes as one of these. The last three differ only for pathlib.
_KINDS_OF_PYTHON = [(3, 10), (3, 11), (3, 12), (3, 13)]


def patch(manager: Any, patches: Patches) -> None:
    check = _Check()

    def create_aliases(original: Function, *args: Any, **kwargs: Any) -> object:
        check.run()  # with -r, Sisyphus before 2024-11-28 calls this before it has a Manager
        return original(*args, **kwargs)

    def update_jobs(original: Function, *args: Any, **kwargs: Any) -> object:
        jobs = original(*args, **kwargs)  # which may let more jobs join the graph
        check.run()
        return jobs

    patches.wrap(manager, "create_aliases", create_aliases)
    patches.wrap(manager.Manager, "update_jobs", update_jobs)


class _Check:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._checked: set[str] = set()
        self._objection: str | None = None

    def run(self) -> None:
        with self._lock, failing_open("cannot check whether a hash has moved"):
            graph = _with_ancestors(moved_jobs.output_jobs())
            new = [job for job in graph if job._sis_id() not in self._checked]
            if new and not self._objection:
                self._checked.update(job._sis_id() for job in new)
                history = History()
                self._objection = _check_pythons(graph, new, history.seen)
                if not self._objection:
                    moved_jobs.warn_of_moved_jobs(graph, new, history)
                    history.save()
        if self._objection:  # again in each thread that asks
            hashes.stop(self._objection)


def _check_pythons(graph: list[Job], new: list[Job], seen: set[str]) -> str | None:
    """Why the manager has to stop, if it has to. Adds to `seen` the jobs that need no check at the next start."""
    folders = {job._sis_path() for job in graph}

    @functools.lru_cache(None)
    def strays(folder: str, kind: str) -> list[str]:
        """The folders of that class which no job of the graph has."""
        names = os.listdir(folder) if os.path.isdir(folder) else []
        return [path for name in names if name.startswith(f"{kind}.") and (path := f"{folder}/{name}") not in folders]

    def strays_beside(job: Job) -> list[str]:
        return strays(os.path.dirname(job._sis_path()), type(job).__name__)

    doubtful = [job for job in new if strays_beside(job) and not (job._sis_id() in seen and job._sis_setup())]
    if hashes.wanted_version():
        unsure = (job for job in doubtful if hashes.kept() and not job._sis_setup())
        return next(filter(None, (_check_kept_hash(job, strays_beside(job)) for job in unsure)), None)
    version, twins = _find_twins(doubtful)
    seen.update(job._sis_id() for job in doubtful if job not in twins)
    needed = set(_with_ancestors(moved_jobs.output_jobs(), past_finished=False))
    twins = {job: folder for job, folder in twins.items() if job in needed or job._sis_setup()}
    if not twins:
        return None

    begun: set[Job] = set()  # under the new hash, and the jobs that follow from those
    for job in twins:
        if job._sis_setup() or begun.intersection(creators(job)):
            begun.add(job)
    there, here = "{}.{}".format(*version), "{}.{}".format(*sys.version_info)
    text = (
        f"Python {here} has changed the hashes of this setup. {len(twins)} of its jobs would run again, or have, "
        f"though they have a folder under the hash that Python {there} gives:"
        + some([f"{name_of(job)}, in {folder}" for job, folder in twins.items()])
        + f'\nTo keep those, add this line to settings.py:\n    {hashes.SETTING} = "{there}"'
        + f'\nTo go on with the new hashes on purpose, add this one:\n    {hashes.SETTING} = "{here}"'
    )
    if len(begun) < len(twins):
        return text
    warn(text)
    return None


def _find_twins(jobs: list[Job]) -> tuple[tuple[int, int], Mapping[Job, str]]:
    """The Python under whose hashes most of these jobs have a folder, and those folders."""
    best: tuple[tuple[int, int], Mapping[Job, str]] = (0, 0), {}
    here = max((3, 10), sys.version_info[:2])
    for version in [version for version in _KINDS_OF_PYTHON if version != here and jobs]:
        python, twins = OtherPython(version), {}
        moved: dict[str, str] = {}
        met: list[object] = []
        for job in _with_ancestors(jobs):
            before = len(met)
            with contextlib.suppress(Exception):  # that Python could not have hashed it
                own, other = os.path.basename(job._sis_id()), python.rehash(job, moved, met)
                if len(met) > before and other != own:
                    moved[own] = other
                    folder = job._sis_path().replace(own, other)
                    if os.path.isdir(folder):
                        twins[job] = folder
        best = (version, twins) if len(twins) > len(best[1]) else best
        if not any(isinstance(value, os.PathLike) for value in met):
            break
    wanted = set(jobs)
    return best[0], {job: folder for job, folder in best[1].items() if job in wanted}


def _check_kept_hash(job: Job, strays: list[str]) -> str | None:
    """For a job that has no folder. If we had to guess at its hash, a folder with its parameters shows a miss."""
    met: list[object] = []
    with contextlib.suppress(Exception):
        hashes.kept().rehash(job, {}, met)
    for value in filter(hashes.kept().is_unsure, met):
        for folder in strays:
            if moved_jobs.differences(job, folder) == []:
                return (
                    f"The hash of {name_of(job)} cannot be kept: it depends on Python's internals of {value!r}, and "
                    f"{folder} has the same parameters. Run the manager with that Python itself. Or, "
                    f"to run this job anew on purpose, make the folder {job._sis_path()}."
                )
        break
    return None


def _with_ancestors(jobs: Iterable[Job], past_finished: bool = True) -> list[Job]:
    """In the order of their making, so that each comes after those that its hash depends on."""
    waiting, found = list(jobs), set()
    while waiting:
        job = waiting.pop()
        if job._sis_id() not in found:
            found.add(job._sis_id())
            waiting += creators(job) if past_finished or not is_finished(job) else []
    return [job for name, job in list(sys.modules["sisyphus.job"].created_jobs.items()) if name in found]
