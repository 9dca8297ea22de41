"""What the doctor examines: a config with this Python, or a Sisyphus job with its own."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Iterator, Mapping, NamedTuple, Sequence

from ... import __version__, _bootstrap
from ...rescue import job_folder
from ...rescue.pickles import read_saved_job
from ...sisyphus import entry_script, old_formats
from ...sisyphus.files import read_info, read_parameters, read_text

_MOST_BYTES = 500_000_000  # that are copied of a job's working folder
_USUAL_RANKS = 2  # where nothing says how many a job has


class Target(NamedTuple):
    """All that a child needs to know."""

    python: str = sys.executable
    config: str | None = None
    arguments: Sequence[str] = ()  # RETURNN's `++key value`
    returnn_root: str | None = None
    working_folder: str | None = None
    problem: str | None = None  # why the path that the user has given is of no use
    ranks: int = _USUAL_RANKS
    bootstrap: str = _bootstrap.__file__  # at a path that the job's Python can see
    # Only for a Sisyphus job:
    job: str | None = None
    package: str | None = None  # the job's own copy
    release: str | None = None  # of that copy
    has_stopped: bool = False
    entry: str | None = None  # the rnn.py that switches that copy on
    environment: Mapping[str, str] = {}
    checkpoints: Sequence[str] = ()  # its inputs, where it runs a tool in place of rnn.py
    is_whole: bool = True  # whether `working_folder` has all files of the job's


@contextlib.contextmanager
def target_of(path: str | None) -> Iterator[Target]:
    """Yield the target for what the user has named. A job gets a scratch folder meanwhile."""
    if path is None or os.path.isfile(path):
        yield Target(config=path)
        return
    target = _of_job(job_folder.named_by(path).absolute())
    if not target.job:
        yield target
        return
    # A container may see neither our own files nor our temporary folder. It does see the folder
    # that holds its job.
    with contextlib.ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryDirectory())
        with contextlib.suppress(OSError):
            look = [target.python, "-c", f"import os; os.stat({scratch!r})"]
            if subprocess.run(look, capture_output=True).returncode:
                scratch = stack.enter_context(
                    tempfile.TemporaryDirectory(prefix=".", dir=Path(target.job).parent)
                )
        yield _moved_to(Path(scratch), target)


def _of_job(job: Path) -> Target:
    """Read the job's `info`, `rnn.sh` and `job.save`."""
    if not job_folder.is_job(job):
        name = os.path.relpath(job)
        return Target(problem=f"{name!r} is no file, and no folder or alias of a Sisyphus job.")
    parameters = {name: text for name, text in read_parameters(job).items() if text != "None"}
    command = _command_of(job)
    # The parameters are None where i6_core has taken them from settings.py.
    python = parameters.get("returnn_python_exe", command.python)
    root = parameters.get("returnn_root", command.root)
    if not python or not root:
        where = "in `info` or in `work/rnn.sh`"
        return Target(problem=f"{job} names no returnn_python_exe and returnn_root, {where}.")
    if old_formats.is_hooked_root(root):
        with contextlib.suppress(OSError, ValueError, KeyError):
            root = old_formats.real_root(root)
    config = job / "output/returnn.config"
    runs_a_tool = not command.root or not config.is_file()
    inputs = read_info(job, "INPUT") if runs_a_tool else []
    ranks = parameters.get("horovod_num_processes", "")
    saved = read_saved_job(job)
    return Target(
        python=python,
        arguments=command.arguments,
        returnn_root=root,
        job=str(job),
        package=saved.package,
        release=saved.release,
        has_stopped=job_folder.examine(job).state.is_stopped,
        environment=saved.variables,
        checkpoints=[path for path in inputs if path.endswith(".pt")],
        config=str(config) if config.is_file() else None,
        ranks=int(ranks) if ranks.isdigit() else _USUAL_RANKS,
    )


class _Command(NamedTuple):
    python: str = ""
    root: str = ""
    arguments: Sequence[str] = ()


def _command_of(job: Path) -> _Command:
    """Read the command that starts rnn.py from the script that i6_core writes."""
    words = []
    with contextlib.suppress(ValueError):
        words = shlex.split(read_text(job / "work/rnn.sh"), comments=True)
    for index, word in enumerate(words):
        if index and word.endswith("/rnn.py"):
            python = words[index - 1] if words[0] == "mpirun" else words[0]
            return _Command(python, os.path.dirname(word), words[index + 2 :])
    return _Command()


def _moved_to(scratch: Path, target: Target) -> Target:
    """Return the target with a copy of its working folder, as a config may write there."""
    package = scratch / "package/returnn_dist_compat"  # with the doctor, which a job's copy lacks
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(_bootstrap.PACKAGE_FOLDER, package, ignore=ignored)
    entry = None
    if target.package and target.release == __version__:  # as the job's worker will write it
        entry = str(scratch / "rnn.py")
        script = f"{target.returnn_root}/rnn.py"
        Path(entry).write_text(entry_script.text(script, target.package, target.environment, False))
    work = Path(str(target.job), "work")
    room = _MOST_BYTES
    is_whole = True
    (scratch / "work").mkdir()
    for path in work.rglob("*"):
        copy = scratch / "work" / path.relative_to(work)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_dir() and path.is_symlink():
            copy.symlink_to(str(path.resolve()).replace(str(work.resolve()), str(scratch / "work")))
        elif path.is_dir():
            copy.mkdir(exist_ok=True)
        elif path.is_file() and os.access(path, os.R_OK) and path.stat().st_size < room:
            room -= shutil.copyfile(path, copy).stat().st_size
        else:
            is_whole = False
    return target._replace(
        working_folder=str(scratch / "work"),
        bootstrap=f"{package}/_bootstrap.py",
        entry=entry,
        is_whole=is_whole,
    )
