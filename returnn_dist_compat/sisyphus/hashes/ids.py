"""A job's id, such as "i6_core/returnn/training/ReturnnTrainingJob.HASH", and its place in a path.

The part before the first dot names the job's class. We call that part its kind.
"""

from __future__ import annotations

import hashlib
import re
from typing import Iterable, NamedTuple

_CLASS_AND_HASH = re.compile(r"(?<!\w)(\w+)\.([\w.-]+)")
_ONE_MORE_PART = re.compile(r"/[\w.-]+")


def kind_of(job_id: str) -> str:
    """Return the part of an id that names the class."""
    return job_id.partition(".")[0]


def hash_of(job_id: str) -> str:
    """Return the part of an id that is the hash."""
    return job_id.partition(".")[2]


def is_fake(job_hash: str, arguments: list[object]) -> bool:
    """Say whether a job only names a folder: its one argument is its hash.

    i6_experiments makes such jobs in `generic_job_output` and `dependency_boundary`.
    """
    return len(arguments) == 1 and type(arguments[0]) is str and arguments[0] == job_hash


def digest(value: object) -> str:
    """Return a short name for plain data, which is the same in every process."""
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:24]


class PathInJob(NamedTuple):
    """A path, split at the end of a job's folder."""

    job: str
    rest: str  # such as "/output/model"


class IdFinder:
    """Finds the job in a path, which may lead through links or into another setup."""

    def __init__(self, examples: Iterable[str], has_tags: bool) -> None:
        """It knows the kinds of the `examples`, which are ids. `has_tags`: JOB_USE_TAGS_IN_PATH."""
        self.examples = {kind_of(job): job for job in examples}  # one id of each kind
        self.has_tags = has_tags
        self._kinds_by_class: dict[str, list[str]] = {}
        for kind in sorted(self.examples, key=len, reverse=True):
            self._kinds_by_class.setdefault(kind.rpartition("/")[2], []).append(kind)

    def job_in(self, path: str) -> str:
        """Return the id of the job that a path leads into, or an empty string."""
        return self.split(path).job

    def split(self, path: str) -> PathInJob:
        """Find the last job's folder in a path. For an unknown kind, the id is "Class.HASH"."""
        for found in reversed(list(_CLASS_AND_HASH.finditer(path))):
            for kind in self._kinds_by_class.get(found[1], ()):
                if path.endswith(kind, 0, found.end(1)):
                    return self._split_at(path, kind, found)
            if f"{path}/".startswith("/output/", found.end()):
                return self._split_at(path, found[1], found)
        return PathInJob("", path)

    def _split_at(self, path: str, kind: str, class_and_hash: re.Match[str]) -> PathInJob:
        """Split a path into the job's id and the rest, by the shape of that class's hashes."""
        end = class_and_hash.end()
        example = hash_of(self.examples.get(kind, ""))
        for _ in range(example.count("/")):  # a recipe's own hash may hold slashes, and dots
            if more := _ONE_MORE_PART.match(path, end):
                end = more.end()
        job_hash = path[class_and_hash.start(2) : end]
        if self.has_tags:
            job_hash = ".".join(job_hash.split(".")[: example.count(".") + 1])
        return PathInJob(f"{kind}.{job_hash}", path[end:])
