"""What the job folders and the links of a setup tell, without unpickling anything."""

from __future__ import annotations

import contextlib
import glob
import itertools
import os
import re
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from ..files import is_finished_folder, read_text
from .ids import IdFinder, hash_of, kind_of

_MOST_OUTPUTS = 5000  # files that are looked at, to find a folder's newest result
_CHECKPOINT = re.compile(r"epoch\.(\d+)\.(?:pt|index)")
_LONGEST_TAGS = 80  # characters of the tags that Sisyphus puts into a folder's name


class Folder(NamedTuple):
    """What a job's `info` file says. Unlike `job.save`, that file survives cleaning."""

    inputs: frozenset[str] | None  # the folders that it was made from; None without the file
    aliases: tuple[str, ...] = ()


class Progress(NamedTuple):
    """How far the job of a folder has got."""

    text: str
    has_result: bool = False  # whether it has finished, or has left a part of its work
    time: float = 0  # of its newest result, or else of its set-up


FINISHED = "finished"
NO_FOLDER = Progress("no folder")


class Link(NamedTuple):
    """An alias or an output, as it lies in the setup."""

    job: str
    time: float  # when a manager made it


class Folders:
    """The folders of one work folder, by id. It reads each `info` file once."""

    def __init__(self, work: str, finder: IdFinder) -> None:
        self.work = work
        self.finder = finder
        self._paths: dict[str, dict[str, str]] = {}  # by kind and id
        self._folders: dict[str, Folder] = {}
        self._users: dict[str, list[str]] | None = None

    def of_kind(self, kind: str) -> Iterable[str]:
        """Return the ids of one class that have a folder."""
        return self._listing(kind).keys()

    def path(self, job: str) -> Path | None:
        """Return where the folder lies, if there is one."""
        path = self._listing(kind_of(job)).get(job)
        return None if path is None else Path(path)

    def read(self, job: str) -> Folder:
        """Return a folder's inputs and aliases."""
        if job not in self._folders:
            path = self.path(job)
            if path is None or not (path / "info").is_file():
                return Folder(None)
            entries = _entries_of_info(path)
            inputs = self.jobs_in(entries["INPUT"]) - {job}
            self._folders[job] = Folder(inputs, tuple(entries["ALIAS"]))
        return self._folders[job]

    def jobs_in(self, paths: Iterable[str]) -> frozenset[str]:
        """Return the ids of the folders that these paths lead into."""
        return frozenset(filter(None, map(self.finder.job_in, paths)))

    def link(self, name: str) -> Link | None:
        """Return where an alias or an output leads now."""
        with contextlib.suppress(OSError):
            return Link(self.finder.job_in(os.readlink(name)), os.lstat(name).st_mtime)
        return None

    def progress(self, job: str) -> Progress:
        """Look at a folder as it is now."""
        path = self.path(job)
        return NO_FOLDER if path is None else progress_of(path)

    def made_from(self, jobs: Iterable[str]) -> set[str]:
        """Return the folders that were made from these, directly or not. It reads all folders."""
        if self._users is None:
            self._users = {}
            everything = Folders(self.work, self._finder_for_all_kinds())
            for kind in everything.finder.examples:
                for user in everything.of_kind(kind):
                    for used in everything.read(user).inputs or ():
                        self._users.setdefault(used, []).append(user)
            self.finder = everything.finder
            self._paths, self._folders = everything._paths, everything._folders
        found: set[str] = set()
        waiting = list(jobs)
        while waiting:
            users = set(self._users.get(waiting.pop(), ())) - found
            found |= users
            waiting += users
        return found

    def _finder_for_all_kinds(self) -> IdFinder:
        """Return a finder that also knows the classes which are in no graph any more."""
        examples = []
        for folder, subfolders, _ in os.walk(self.work, followlinks=True):
            # The shortest name comes last, and wins: a longer one may have been moved aside.
            jobs = sorted((name for name in subfolders if "." in name[1:]), key=len, reverse=True)
            examples += [os.path.relpath(f"{folder}/{name}", self.work) for name in jobs]
            subfolders[:] = [name for name in subfolders if "." not in name]
        return IdFinder([*examples, *self.finder.examples.values()], self.finder.has_tags)

    def _listing(self, kind: str) -> dict[str, str]:
        """Return the path of each folder of a class, by id. Folders moved aside are left out."""
        if kind not in self._paths:
            self._paths[kind] = {}
            slashes = hash_of(self.finder.examples.get(kind, "")).count("/")
            for path in glob.glob(glob.escape(f"{self.work}/{kind}.") + "*" + "/*" * slashes):
                job = self.finder.job_in(path)
                if os.path.isdir(path) and path == f"{self.work}/{job}{self._tags_in_name(path)}":
                    self._paths[kind][job] = path
        return self._paths[kind]

    def _tags_in_name(self, path: str) -> str:
        """Return what Sisyphus has put after the id. Any other ending has moved a folder aside."""
        tags = _entries_of_info(Path(path))["TAG"] if self.finder.has_tags else []
        return "".join(f".{tag}" for tag in sorted(tags))[:_LONGEST_TAGS]


def progress_of(folder: Path) -> Progress:
    """Say how far a job has got, from its markers and its output files."""
    # i6_core writes output/returnn.config before a training starts, so that file is no result.
    files = itertools.islice(_files_in(folder / "output"), _MOST_OUTPUTS)
    results = [path for path in files if not path.endswith(".config")]
    results += glob.glob(glob.escape(f"{folder}/finished.run.") + "*")  # the tasks of an array
    time = max(map(_modified, results or [f"{folder}/info"]))
    if is_finished_folder(folder):
        return Progress(FINISHED, True, time)
    checkpoints = filter(None, (_CHECKPOINT.fullmatch(os.path.basename(it)) for it in results))
    if last := max(checkpoints, key=lambda name: int(name[1]), default=None):
        return Progress(f"last checkpoint {last[0]}", True, time)
    if results:
        return Progress("unfinished, with a part of its output", True, time)
    if any(folder.glob("error.*")):
        return Progress("failed, with no output", False, time)
    return Progress("no output yet", False, time)


def _files_in(top: Path) -> Iterator[str]:
    for folder, _, names in os.walk(top):
        yield from (f"{folder}/{name}" for name in names)


def _modified(path: str) -> float:
    with contextlib.suppress(OSError):  # a running training removes its old checkpoints
        return os.lstat(path).st_mtime
    return 0


def _entries_of_info(folder: Path) -> dict[str, list[str]]:
    """Return the tags, inputs and aliases that Sisyphus has written into a job's `info`."""
    entries: dict[str, list[str]] = {"TAG": [], "INPUT": [], "ALIAS": []}
    for line in read_text(folder / "info").split("\n"):
        key, _, value = line.partition(": ")
        if key in entries:
            entries[key].append(value)
    return entries
