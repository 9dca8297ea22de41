"""What the doctor examines: a config with this Python, or a Sisyphus job with its own."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from ...core import settings
from ...sisyphus import hooked_root, job_folder
from ...sisyphus.basics import read_text


class Subject(NamedTuple):
    python: str = sys.executable
    config: str | None = None
    arguments: Sequence[str] = ()  # RETURNN's `++key value`
    returnn_root: str | None = None
    working_folder: str | None = None
    problem: str | None = None  # with what the user has named
    ranks: int = 2
    # Only for a Sisyphus job:
    job: str | None = None
    hooked_root: str | None = None
    environment: Mapping[str, str] = {}
    checkpoints: Sequence[str] = ()  # its inputs, where it runs a tool in place of rnn.py


def subject_of(path: str | None, scratch: str) -> Subject:
    if path is None or os.path.isfile(path):
        return Subject(config=path)
    if not job_folder.is_job(job_folder.listing(Path(path))):
        return Subject(problem=f"{path!r} is no file, and no folder of a Sisyphus job.")
    return _of_job(Path(path).absolute(), scratch)


def _of_job(job: Path, scratch: str) -> Subject:
    """From `info`, `rnn.sh` and the bytes of `job.save`. Nothing is unpickled."""
    info, saved = read_text(job / "info"), job_folder.read_saved_job(job)
    parameters = {name: value for name, value in re.findall(r"(?m)^PARAMETER: (\w+): (.*)", info) if value != "None"}
    words: list[str] = []
    with contextlib.suppress(ValueError):
        words = shlex.split(read_text(job / "work/rnn.sh"), comments=True)
    script = next((index for index, word in enumerate(words) if word.endswith("/rnn.py")), None)
    python = parameters.get("returnn_python_exe")
    root = parameters.get("returnn_root")
    if script:  # the parameters are None where i6_core took them from settings.py
        python = python or (words[script - 1] if words[0] == "mpirun" else words[0])
        root = root or os.path.dirname(words[script])
    if not (python and root):
        return Subject(problem=f"{job} names no returnn_python_exe and returnn_root, in `info` or in `work/rnn.sh`.")

    hook, environment = _hooked_root_in(saved), {}
    with contextlib.suppress(OSError, ValueError, KeyError):
        if hooked_root.is_hooked_root(root):
            root = hooked_root.read_settings(root).root
        if hook:
            environment = dict(hooked_root.read_settings(hook).environment)
    if re.search(settings.MODE.encode() + rb"\x94?\x8c\x010", saved):  # the job is left out
        environment[settings.MODE] = "0"
    # The config runs in a copy of the job's working folder that is made of links, so that it writes nothing there.
    for name, entry in job_folder.listing(job / "work").items():
        os.symlink(entry.path, os.path.join(scratch, name))
    config = job / "output/returnn.config"
    return Subject(
        python=python,
        config=str(config) if config.is_file() else None,
        arguments=words[script + 2 :] if script else (),
        returnn_root=root,
        working_folder=scratch,
        ranks=int(next(iter(re.findall(r"^\d+$", parameters.get("horovod_num_processes", ""))), 2)),
        job=str(job),
        hooked_root=hook,
        environment=environment,
        checkpoints=() if script and config.is_file() else re.findall(r"(?m)^INPUT: (.*\.pt)$", info),
    )


def _hooked_root_in(saved: bytes) -> str | None:
    """pickle writes a text's length in front of it, in one byte or in four."""
    found = hooked_root.find_in(saved)
    if not found:
        return None
    for start in range(found.start(), max(3, found.start() - 4096), -1):
        length = found.end() - start
        has_length = saved[start - 2 : start] == bytes([0x8C, length % 256]) and length < 256
        if saved[start : start + 1] == b"/" and (
            has_length or saved[start - 4 : start] == length.to_bytes(4, "little")
        ):
            return os.fsdecode(saved[start : found.end()])
    return None
