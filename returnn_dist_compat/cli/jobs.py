"""`jobs`: the distributed trainings of a Sisyphus setup. It only reads, and searches `job.save` as bytes."""

from __future__ import annotations

import gzip
import os
import re
import shlex
import sys
import tarfile
import zlib
from pathlib import Path
from typing import Iterator

from ..jobfolder import FOLDER

_CURED = {
    "No backend type associated with device type cpu": "no backend for the CPU",
    "The keys {'backend'} were not read": "data workers reject the backend key",
    "doesn't have NCCL built in": "torch has no NCCL",
    "ProcessGroupNCCL is only supported with GPUs": "NCCL without a GPU",
    "nccl2 requires at least one CUDA device": "NCCL without a GPU",
    "Weights only load failed": "torch.load refuses the checkpoint",
    "name 'np' is not defined": "numpy values in the learning-rate file",
    "connectFullMesh failed": "gloo cannot connect",
}
_IMPORT = "add `import returnn_dist_compat` to the Sisyphus config if it is not there"
_LOG_TAIL = 8_000_000  # bytes; RETURNN's tracebacks are long, and each rank prints one
_UNREADABLE = (OSError, EOFError, zlib.error, tarfile.TarError)


def run(work_dir: str) -> int:
    if not os.path.isdir(work_dir):
        print(f"{work_dir} is no folder. Run this in a Sisyphus setup, or name its work folder.", file=sys.stderr)
        return 2
    top = Path(work_dir, "work") if Path(work_dir, "work").is_dir() and not _is_job(work_dir) else Path(work_dir)
    found = [job for job in _jobs(top, set()) if _trains_distributed(job)]
    for job in found:
        hooked = bool(re.search(rb"/%s/[0-9a-f]{12}" % FOLDER.encode(), _saved(job)))
        state, step = _state(job, hooked)
        alias = re.search(r"(?m)^ALIAS: (.+)", _text(job / "info"))
        lines = [f"{job}" + (f" ({alias[1]})" if alias else ""), f"{state}; {'hooked' if hooked else 'not hooked'}"]
        print("\n    ".join([*lines, f"next: {step}"]).encode(errors="backslashreplace").decode())
    print(f"{len(found)} distributed training{'' if len(found) == 1 else 's'} in {top}")
    return 0


def _is_job(folder: str | Path) -> bool:
    return any(os.path.isfile(os.path.join(folder, name)) for name in ("job.save", "finished", "finished.tar.gz"))


def _jobs(folder: Path, seen: set[str]) -> Iterator[Path]:
    """Follows links, as jobs are often imported from other setups, and visits each folder once."""
    if os.path.realpath(folder) in seen:
        return
    seen.add(os.path.realpath(folder))
    if _is_job(folder):
        if not re.search(r"\.cleared\.\d+$", folder.name):
            yield folder
        return
    try:
        children = sorted(child for child in folder.iterdir() if os.path.isdir(child))
    except OSError as error:
        print(f"cannot read {folder}: {error.strerror}", file=sys.stderr)
        return
    for child in children:
        yield from _jobs(child, seen)


def _trains_distributed(job: Path) -> bool:
    if not os.path.isdir(job / "output/models"):
        return False
    config = _text(job / "output/returnn.config")
    if config:
        return bool(re.search(r"""(?m)^[^#\n]*\btorch_distributed["']?\s*[=:](?!\s*(None|null)\b)""", config))
    return b"torch_distributed" in _saved(job)  # its first task has not run yet


def _state(job: Path, hooked: bool) -> tuple[str, str]:
    if (job / "finished").exists() or (job / "finished.tar.gz").exists():
        return "finished", "nothing"
    markers = sorted(job.glob("error.*"))
    if not markers:
        return "waiting or running", "nothing" if hooked else f"{_IMPORT}, and restart the manager"
    log = job / markers[0].name.replace("error", "log", 1)
    last_attempt = _text(log, _LOG_TAIL).rpartition("Start Job: ")[2]
    resume = f"run `rm {shlex.join(map(str, markers))}`, and restart the manager. Do not clear the job"
    if re.search(r"RANK expected, but not set|this process was started by mpirun", last_attempt):
        return "failed: not started by torchrun", f'give it distributed_launch_cmd="torchrun", {_IMPORT}, {resume}'
    cause = next((cause for error, cause in _CURED.items() if error in last_attempt), None)
    if cause and "returnn_dist_compat: " not in last_attempt:
        return f"failed with an error that we cure: {cause}", resume if hooked else f"{_IMPORT}, {resume}"
    return "failed with another error", f"read {log}"


def _saved(job: Path) -> bytes:
    try:
        if (job / "job.save").exists():
            return gzip.decompress((job / "job.save").read_bytes())
        with tarfile.open(job / "finished.tar.gz") as archive:  # where a cleaned-up job keeps it
            for member in archive:
                file = archive.extractfile(member) if member.name in ("job.save", "./job.save") else None
                if file:
                    return gzip.decompress(file.read())
    except _UNREADABLE:
        pass
    return b""


def _text(path: Path, tail: int = sys.maxsize) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - tail))
            return file.read().decode(errors="replace")
    except OSError:
        return ""
