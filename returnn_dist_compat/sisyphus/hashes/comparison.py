"""Compare the jobs of the graph with those that are saved in old folders.

Unpickling runs code, and taking a live argument apart calls its `__reduce_ex__`. So the manager
itself uses only `Comparison`, which reads nothing, and a forked child uses `SavedJobComparison`.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import gzip
import io
import os
import pickle
import re
import signal
import sys
import tarfile
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from .. import job_values
from ..files import read_parameters, sisyphus_settings
from .arguments import UnpickledJob, describe
from .differences import Difference, Value, between, words_in
from .folders import Folders
from .graph import Node
from .ids import digest, kind_of

_LONGEST_LOAD = 300  # seconds for one `job.save`, after which the child ends
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
UNREADABLE = Difference(
    "the arguments", "(unknown: they cannot be compared)", "(today's arguments)"
)


class Comparison:
    """The comparison that knows nothing: any folder may be the job's, and none is known as equal.

    It shows whether the saved jobs are needed at all, and it serves where the child has failed.
    """

    def __init__(self) -> None:
        self.was_asked = False

    def fingerprint_of_job(self, node: Node) -> str | None:
        """Return a digest of the arguments, in which an input counts by its class and its file."""
        self.was_asked = True
        return ""

    def fingerprint_of_folder(self, folder: str) -> str | None:
        """Return the same for a saved job. It is None if that cannot be read."""
        return ""

    def words_of_job(self, node: Node) -> frozenset[int]:
        """Return a number for each word in the arguments, to tell which folder is most alike."""
        return frozenset()

    def words_of_folder(self, folder: str) -> frozenset[int]:
        """Return the same for a saved job."""
        return frozenset()

    def differences(self, node: Node, folder: str) -> list[Difference]:
        """Return all that differs between a job and a saved one. Empty means proven equal."""
        self.was_asked = True
        return [UNREADABLE]


class SavedJobComparison(Comparison):
    """The comparison that reads `job.save`. It is only for a child process."""

    def __init__(self, folders: Folders, fingerprints: Mapping[str, str]) -> None:
        """`fingerprints` are those of the folders that an earlier comparison has read."""
        super().__init__()
        self.fingerprints = dict(fingerprints)
        self._folders = folders
        self._saved_job = functools.lru_cache(4)(self._load)

    def fingerprint_of_job(self, node: Node) -> str | None:
        values = self._without_ids(node.job)
        return None if values is None else digest(sorted(values.items()))

    def fingerprint_of_folder(self, folder: str) -> str | None:
        if folder not in self.fingerprints:
            values = self._without_ids(self._saved_job(folder))
            if values is None:
                return None
            self.fingerprints[folder] = digest(sorted(values.items()))
        return self.fingerprints[folder]

    def words_of_job(self, node: Node) -> frozenset[int]:
        return _words(self._without_ids(node.job) or {})

    def words_of_folder(self, folder: str) -> frozenset[int]:
        return _words(self._without_ids(self._saved_job(folder)) or {})

    def differences(self, node: Node, folder: str) -> list[Difference]:
        saved = self._saved_job(folder)
        try:
            old, new = (functools.partial(self._describe, node, it) for it in (folder, node.id))
            found = list(between(old(saved._sis_kwargs), new(node.job._sis_kwargs)))
            # `__init__` and `hash` may have taken values out of the arguments. What the job has
            # kept of those is in its attributes.
            names = [name for name in vars(node.job) if name in vars(saved) and _is_content(name)]
            before, now = (
                {f"self.{it}": vars(job)[it] for it in names} for job in (saved, node.job)
            )
            shown = {difference.id for difference in found}
            return found + [it for it in between(old(before), new(now)) if it.id not in shown]
        except Exception:
            return [UNREADABLE, *self._differences_in_info(node, folder)]

    def _describe(self, node: Node, own_id: str, values: Mapping[str, object]) -> dict[str, Value]:
        """Describe one side of a pair, whose own id must not count as a difference."""

        def short_path(path: str) -> str:  # as the setup may have been moved
            job, rest = self._folders.finder.split(path)
            is_known = job == own_id or job in node.creators or job in node.fake_creators
            return job + rest if is_known else path

        found = describe(values, short_path)
        for place, value in found.items():
            if own_id in value.text and place.startswith("self."):
                found[place] = value._replace(text=value.text.replace(own_id, "(this job)"))
        return found

    def _without_ids(self, job: Any) -> dict[str, Value] | None:
        """Describe a job's arguments without the hashes of its inputs, if they can be read."""

        def short_path(path: str) -> str:
            job, rest = self._folders.finder.split(path)
            return kind_of(job) + rest

        with contextlib.suppress(Exception):
            return describe(job._sis_kwargs, short_path)
        return None

    def _differences_in_info(self, node: Node, folder: str) -> Iterator[Difference]:
        """Yield what the `info` file shows. It has only the first line of each argument's text."""
        path = self._folders.path(folder)
        for name, text in (read_parameters(path) if path else {}).items():
            with contextlib.suppress(Exception):
                texts = text, str(node.job._sis_kwargs[name]).partition("\n")[0]
                old, new = ({name: Value(_ADDRESS.sub("", it), name, True)} for it in texts)
                yield from between(old, new)

    def _load(self, folder: str) -> Any:
        """Return a folder's saved job, or None if it cannot be read."""
        path = self._folders.path(folder)
        # An older Sisyphus saves a job with all jobs before it, in up to tens of megabytes. The
        # collector would walk those again and again, so it runs only between two files.
        gc.disable()
        gc.collect(1)
        signal.alarm(_LONGEST_LOAD)
        try:
            if path is None:
                return None
            job = _Unpickler(io.BytesIO(gzip.decompress(self._read_job_save(path)))).load()
            if job_values.has_a_hooked_root(vars(job)):
                from .. import old_formats

                old_formats.restore(vars(job))
            return job
        except Exception:
            return None
        finally:
            signal.alarm(0)

    def _read_job_save(self, folder: Path) -> bytes:
        """Return a folder's `job.save`, also out of its archive, if we may unpickle it."""
        name: str = sisyphus_settings().JOB_SAVE
        if self._is_trusted(folder / name):
            return (folder / name).read_bytes()
        cleaned = folder / sisyphus_settings().JOB_FINISHED_ARCHIVE
        if self._is_trusted(cleaned):
            with tarfile.open(cleaned) as archive:
                for member in archive:
                    if os.path.normpath(member.name) == name:
                        content = archive.extractfile(member)
                        assert content
                        return content.read()
        raise FileNotFoundError(name)

    def _is_trusted(self, file: Path) -> bool:
        """Unpickling runs code, so it is not for a job that is linked in, or another user's."""
        if not file.is_file() or file.stat().st_uid != os.getuid():
            return False
        return os.path.realpath(file).startswith(f"{os.path.realpath(self._folders.work)}/")


def _is_content(attribute: str) -> bool:
    """Leave out Sisyphus's own state, and what the job asks of the cluster."""
    return not attribute.startswith("_sis_") and "rqmt" not in attribute


def _words(values: Mapping[str, Value]) -> frozenset[int]:
    """Number each word with its place and the word before it, which tells `a = 1` from `b = 1`."""
    found: set[int] = set()
    for place, value in values.items():
        words = words_in(value.text)
        found.update(hash((place, *words[max(0, it - 2) : it + 1])) for it in range(len(words)))
    return frozenset(found)


class _Unpickler(pickle.Unpickler):
    """Loads a `job.save` without making a job, and without running our entry."""

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if (module, name) == ("builtins", "exec"):
            return lambda *_: None
        try:
            found: Callable[..., object] = super().find_class(module, name)
        except (ImportError, AttributeError):  # it may be in a part of the job that we do not need
            return type(name, (_Gone,), {"__module__": module})
        if isinstance(found, type) and issubclass(found, sys.modules["sisyphus"].Job):
            return UnpickledJob
        return found


class _Gone:
    """Takes the place of a class or a function that no longer exists."""

    def __init__(self, *arguments: object) -> None:
        self.arguments = arguments

    def __new__(cls, *_: object) -> _Gone:
        return super().__new__(cls)
