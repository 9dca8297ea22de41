"""Warn of hashes that have moved for any reason. The links in `alias/` and `output/` record the last graph."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import re
import sys
from pathlib import Path
from typing import Iterator

from ..hooking.report import warn
from . import hashes
from .files import Job, is_finished, read_info, read_text, replace_file, sisyphus_settings, work_folder
from .hooked_root import FOLDER


class History:
    """What has been checked since the software last changed. A setup may have several configs, each with its links."""

    def __init__(self) -> None:
        sources = sorted(Path(str(sys.modules["sisyphus"].__file__)).parent.glob("*.py"))
        sisyphus = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
        numpy = [found.version for found in importlib.metadata.distributions(name="numpy")][:1]
        self._software = repr((sys.version_info[:3], hashes.wanted_version(), numpy, sisyphus))
        self._path = Path(work_folder(), FOLDER, "checked")
        first, *rest = read_text(self._path).split("\n")
        self.seen = set(rest) if first == self._software else set()  # links, and ids of jobs

    def save(self) -> None:
        with contextlib.suppress(OSError):  # the work folder is for Sisyphus to make
            self._path.parent.mkdir(exist_ok=True)
            replace_file(self._path, os.fsencode("\n".join([self._software, *sorted(self.seen)])))


def warn_of_moved_jobs(graph: list[Job], new: list[Job], history: History) -> None:
    names = {os.path.basename(job._sis_path()) for job in graph}
    moved: dict[Job, str] = {}  # with the folder that each has replaced
    for link, job in [(link, job) for link, job in _links(new) if link not in history.seen]:
        history.seen.add(link)
        old = _job_folder_in(os.path.realpath(link), job) if os.path.islink(link) else None
        if old and os.path.basename(old) not in names and _has_started(old) and not is_finished(job):
            moved[job] = old
    count, waiting, earliest = len(moved), [(job, name_of(job)) for job in moved], []
    for job, name in waiting:
        inputs = dict(_moved_inputs(job, moved[job], names))
        for creator in inputs.keys() - moved.keys():
            moved[creator] = inputs[creator]
            waiting.append((creator, name_of(creator) if creator.get_aliases() else f"{name_of(creator)}, for {name}"))
        if not inputs and not moved.keys() & set(creators(job)):
            changes = "; ".join(differences(job, moved[job]) or ["its `info` file shows no other parameter"])
            earliest.append(f"{name}, in place of {moved[job]}: {changes}")
    if earliest:
        warn(
            f"Since their links were written, {count} jobs that had started or finished have got a new hash, and would "
            f"run again. The earliest that have moved:{some(earliest)}\nIf you have not changed them, the cause may be "
            "a `sum()` of floats (Python 3.12), float32 arithmetic (numpy 2), or an update of Sisyphus or a recipe. "
            "Stop here, and give the recipe the old value. This warning does not come again."
        )


def differences(job: Job, folder: str) -> list[str] | None:
    """The parameters that differ from those in the folder's `info` file. None without that file."""

    def words(text: str) -> list[str]:
        """Without what differs between two runs: addresses, numpy's repr, and the order of a set."""
        text = re.sub(r" at 0x\w+|np\.\w+\(([^()]*)\)", r"\1", text)
        return sorted(re.split(r"[{}]|, ", text)) if "{" in text else [text]

    old, found = dict(line.partition(": ")[::2] for line in read_info(Path(folder), "PARAMETER")), []
    for name, value in job._sis_kwargs.items():
        with contextlib.suppress(Exception):  # a Variable may not be set yet
            before, now = old.get(name, "not there"), str(value).partition("\n")[0]
            if words(before) != words(now):
                start = max(0, len(os.path.commonprefix([before, now])) - 40)
                found.append(f"`{name}` was {before[start : start + 80]}, and is {now[start : start + 80]}")
    return found if old else None


def _links(jobs: list[Job]) -> Iterator[tuple[str, Job]]:
    settings, wanted = sisyphus_settings(), set(jobs)
    names = [(settings.ALIAS_DIR, alias, job) for job in jobs for alias in job.get_aliases() or ()]
    for target in list(sys.modules["sisyphus.toolkit"].sis_graph.targets):
        if hasattr(target, "_output_path") and target._sis_path.creator in wanted:
            names.append((settings.OUTPUT_DIR, target._output_path, target._sis_path.creator))
    return ((os.path.join(top, prefix, name), job) for top, name, job in names for prefix in job._sis_alias_prefixes)


def _moved_inputs(job: Job, old: str, names: set[str]) -> Iterator[tuple[Job, str]]:
    """An input has moved if the old job had, in its place, the same output of a job that has left the graph."""
    before = read_info(Path(old), "INPUT")
    for path in job._sis_inputs:
        if path.creator and not any(os.path.basename(path.creator._sis_path()) in line for line in before):
            folders = [_job_folder_in(line, path.creator) for line in before if line.endswith(f"/{path.path}")]
            yield from ((path.creator, old) for old in folders if old and os.path.basename(old) not in names)


def _job_folder_in(path: str, job: Job) -> str:
    """The folder of a job of this class that `path` leads into, if any. The setup may have been moved since."""
    found = re.match(rf".*/({type(job).__name__}\.[^/]+)(?=/{sisyphus_settings().JOB_OUTPUT}/|$)", path)
    if not found:
        return ""
    here: str = os.path.join(os.path.dirname(job._sis_path()), found[1])
    return here if os.path.isdir(here) else found[0]


def _has_started(folder: str) -> bool:
    return os.path.isdir(folder) and any(name.startswith(("log.", "finished")) for name in os.listdir(folder))


def output_jobs() -> list[Job]:
    targets = list(sys.modules["sisyphus.toolkit"].sis_graph.targets)
    return [path.creator for target in targets for path in target.required_full_list if path.creator]


def creators(job: Job) -> list[Job]:
    return [path.creator for path in list(job._sis_inputs) if path.creator]


def name_of(job: Job) -> str:
    return str(min(job.get_aliases() or [job._sis_id()]))


def some(lines: list[str]) -> str:
    shown = [*lines[:8], f"and {len(lines) - 8} more"] if len(lines) > 8 else lines
    return "".join(f"\n    {line}" for line in shown)
