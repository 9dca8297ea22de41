"""Sisyphus's settings and paths, and reading and replacing a job's files."""

from __future__ import annotations

import contextlib
import io
import os
import shutil
import sys
from pathlib import Path
from typing import Any

Job = Any  # a sisyphus.Job
SIZE_LIMIT = 16_000_000  # bytes that are read of a file: the end of a log, the start of any other
OUR_FOLDER = ".dist_compat"  # in the work folder; hidden from a user's `rm work/*/*/*/*/error*`
IN_EVERY_WORKER = f"{OUR_FOLDER}/in-every-worker"  # marks an install or settings.py's line
PINS = "pinned_hashes.txt"  # beside settings.py
_SMALL = 65536  # bytes; asking for the limit at once would allocate it for every small file


def sisyphus_settings() -> Any:
    """Return the module that holds the names of settings.py."""
    return sys.modules["sisyphus.global_settings"]


def work_folder() -> str:
    """Return the setup's work folder. It is absolute, as a worker changes its directory."""
    settings = sisyphus_settings()
    return str(os.path.normpath(os.path.join(settings.BASE_DIR, settings.WORK_DIR)))


def is_finished(job: Job) -> bool:
    """Say whether a job has its marker, without asking its tasks."""
    return bool(sys.modules["sisyphus.job"].job_finished(job._sis_path()))


def is_finished_folder(folder: Path) -> bool:
    """Say whether a job's folder has the marker, or has been cleaned. It needs no Sisyphus."""
    settings = sys.modules.get("sisyphus.global_settings")
    marker = getattr(settings, "JOB_FINISHED_MARKER", "finished")
    archive = getattr(settings, "JOB_FINISHED_ARCHIVE", "finished.tar.gz")
    return os.path.isfile(folder / marker) or os.path.isfile(folder / archive)


def path_of(value: Any) -> str:
    """Return the text of a `tk.Path`, a string or a `pathlib.Path`. It is empty for all else."""
    if hasattr(value, "join_right"):
        return str(value.get_path())
    if isinstance(value, (str, bytes, os.PathLike)):
        return os.fsdecode(value)
    return ""


def read_text(path: Path) -> str:
    """Return the start of a file, or an empty string if it cannot be read."""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):  # a pipe would block
            with open(path, "rb") as file:
                return read_up_to_limit(file).decode(errors="replace")
    return ""


def read_info(job: Path, kind: str) -> list[str]:
    """Return the entries of one kind in a job's `info` file, such as its aliases."""
    head = f"{kind}: "
    lines = read_text(job / "info").split("\n")
    return [line[len(head) :] for line in lines if line.startswith(head)]


def read_parameters(job: Path) -> dict[str, str]:
    """Return the first line of each of a job's arguments, from its `info` file."""
    return dict(line.partition(": ")[::2] for line in read_info(job, "PARAMETER"))


def read_up_to_limit(file: io.BufferedIOBase) -> bytes:
    """Read at most `SIZE_LIMIT` bytes."""
    start = file.read(_SMALL)
    if len(start) < _SMALL:
        return start
    return start + file.read(SIZE_LIMIT - len(start))


def replace_file(path: Path, content: bytes, mode: int | None = None) -> None:
    """Write a file so that readers see all of the old content, or all of the new."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        draft.write_bytes(content)
        if mode:
            draft.chmod(mode)
        elif path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
