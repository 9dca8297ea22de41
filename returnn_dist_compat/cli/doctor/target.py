"""What the doctor examines: a config with this Python, or a Sisyphus job with its own."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import sys
from pathlib import Path
from typing import Mapping, NamedTuple, Sequence

from ...rescue import job_folder
from ...rescue.pickles import read_saved_job
from ...sisyphus import hooked_root
from ...sisyphus.files import read_text


class Target(NamedTuple):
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
    release: str | None = None  # that has hooked it
    environment: Mapping[str, str] = {}
    checkpoints: Sequence[str] = ()  # its inputs, where it runs a tool in place of rnn.py


def target_of(path: str | None, scratch: str) -> Target:
    if path is None or os.path.isfile(path):
        return Target(config=path)
    if not job_folder.is_job(job_folder.listing(Path(path))):
        return Target(problem=f"{path!r} is no file, and no folder of a Sisyphus job.")
    return _of_job(Path(path).absolute(), scratch)


def _of_job(job: Path, scratch: str) -> Target:
    """From `info`, `rnn.sh` and `job.save`."""
    info, saved = read_text(job / "info"), read_saved_job(job)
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
        return Target(problem=f"{job} names no returnn_python_exe and returnn_root, in `info` or in `work/rnn.sh`.")

    if hooked_root.is_hooked_root(root):
        with contextlib.suppress(OSError, ValueError, KeyError):
            root = hooked_root.real_root(root)
    # The config runs in a copy of the job's working folder that is made of links, so that it writes nothing there.
    for name, entry in job_folder.listing(job / "work").items():
        os.symlink(entry.path, os.path.join(scratch, name))
    config = job / "output/returnn.config"
    return Target(
        python=python,
        config=str(config) if config.is_file() else None,
        arguments=words[script + 2 :] if script else (),
        returnn_root=root,
        working_folder=scratch,
        ranks=int(next(iter(re.findall(r"^\d+$", parameters.get("horovod_num_processes", ""))), 2)),
        job=str(job),
        hooked_root=saved.package,
        release=saved.release,
        environment=saved.variables,
        checkpoints=() if script and config.is_file() else re.findall(r"(?m)^INPUT: (.*\.pt)$", info),
    )
