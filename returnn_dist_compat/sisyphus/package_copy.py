"""The copy of this package in the work folder, the one place that every job is sure to see.

It lies in `WORK/.dist_compat/package-DIGEST/returnn_dist_compat/`, and has only the files that a
job can use. The name says what the folder has to hold. What is missing or differs is put back one
file at a time, and the rest is not touched, since running jobs import from it.
"""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
import sys
import threading
import zlib
from pathlib import Path
from typing import Mapping

from .. import _bootstrap
from ..hooking import record
from .files import OUR_FOLDER, replace_file

_NOT_FOR_JOBS = ("__main__.py", "launch.py", "cli/", "rescue/", "sisyphus/hashes/")
_TO_KEEP_HASHES = ("__init__.py", "ids.py", "keeping.py", "other_python.py", "pins.py")
# The copy and its bytecode take about 1 MB. The jobs' own files come first.
_ROOM_IN_BYTES = 8_000_000
_ROOM_IN_FILES = 1000
_lock = threading.Lock()


@functools.lru_cache(None)
def sources_for_jobs() -> Mapping[str, bytes]:
    """Return the files of a copy, by their paths inside it. They are read once."""
    folder = _bootstrap.PACKAGE_FOLDER
    record.require_unchanged_package()
    if _bootstrap.is_copy(folder) and not _bootstrap.is_whole_copy(folder):
        raise OSError(f"files are missing or changed in {folder}")
    names = filter(_is_for_jobs, _bootstrap.source_names(folder))
    return {name: Path(folder, name).read_bytes() for name in names}


def _is_for_jobs(name: str) -> bool:
    """Say whether a job can load this file of the package, so that the copy needs it."""
    folder, _, file = name.rpartition("/")
    is_to_keep_hashes = folder == "sisyphus/hashes" and file in _TO_KEEP_HASHES
    return is_to_keep_hashes or not name.startswith(_NOT_FOR_JOBS)


def folder_in(work_folder: str) -> str:
    """Return where this release's copy belongs."""
    return os.path.join(os.path.abspath(work_folder), OUR_FOLDER, _name(), "returnn_dist_compat")


@functools.lru_cache(None)
def _name() -> str:
    """Return the copy's folder name: a checksum of the files, and one of their sizes."""
    sources = sources_for_jobs()
    sizes = _bootstrap.checksum_of_sizes({name: len(text) for name, text in sources.items()})
    return f"package-{zlib.crc32(b'/'.join(sources.values())):08x}{sizes}"


def for_this_job(work_folder: str) -> str:
    """In a worker: return the copy that `job.save` names. Only if that is not whole, make one."""
    named = getattr(sys.modules.get("sisyphus"), "_dist_compat_copy", None)
    if named and _bootstrap.is_whole_copy(named):
        return str(named)
    return prepare(work_folder)


def prepare(work_folder: str) -> str:
    """Write or repair the copy, and return its folder. A new copy that fails is removed again."""
    folder = Path(folder_in(work_folder))
    with _lock:
        if folder.exists():
            _write_missing_files(folder)
            return str(folder)
        _require_room(work_folder)
        try:
            _write_missing_files(folder)
        except BaseException:
            shutil.rmtree(folder.parent, ignore_errors=True)
            raise
    return str(folder)


def holds(path: Path, content: bytes) -> bool:
    """Say whether a file of ours is there, and whole."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read() == content
    return False


def _require_room(work_folder: str) -> None:
    """Raise if the copy could take the last space, which the job itself needs."""
    disk = os.statvfs(work_folder)
    # Some file systems report no totals.
    lacks_space = disk.f_blocks and disk.f_bavail * disk.f_frsize < _ROOM_IN_BYTES
    lacks_files = disk.f_files and disk.f_favail < _ROOM_IN_FILES
    if lacks_space or lacks_files:
        raise OSError(errno.ENOSPC, "too little space is left for our copy", work_folder)


def _write_missing_files(folder: Path) -> None:
    for name, content in sources_for_jobs().items():
        path = folder / name
        if not holds(path, content):
            path.parent.mkdir(parents=True, exist_ok=True)
            replace_file(path, content)
