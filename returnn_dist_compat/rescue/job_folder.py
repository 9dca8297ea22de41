"""Find and read the jobs of a Sisyphus work folder. It changes and executes nothing."""

from __future__ import annotations

import ast
import functools
import json
import os
from pathlib import Path
from typing import Callable, Iterator, NamedTuple, Sequence

from ..cluster import config_syntax
from ..sisyphus.files import OUR_FOLDER, read_text
from . import recipes
from .pickles import SavedJob, read_saved_job
from .tasks import ASIDE, State, Task, is_recent, state_of_array, state_of_job, unfinished_tasks

PLAN = f"{ASIDE}.plan"  # it lies in a job's folder while `resume` is at work there
_FINISHED = ("finished", "finished.tar.gz")


class JobReport(NamedTuple):
    """What a job's files say."""

    path: Path
    state: State
    tasks: Sequence[Task] = ()  # those that were submitted or have started, and not finished
    saved: SavedJob = SavedJob()  # read only for a job that may be listed
    is_training: bool = False  # whether it has a RETURNN config, and a folder for checkpoints
    is_distributed: bool = False
    is_listed: bool = False  # a distributed training, RETURNN's, or one with a known error
    is_half_resumed: bool = False

    @property
    def stopped(self) -> list[Task]:
        """The tasks that get no further without the user. None do while the manager goes on."""
        states = {task.state for task in self.tasks}
        if not states or not state_of_array(states).is_stopped:
            return []
        return [task for task in self.tasks if task.state.is_stopped]

    @property
    def silent(self) -> list[Task]:
        """The tasks that have long given no sign of life, and may be dead or queued again."""
        return [it for it in self.tasks if it.state is State.UNKNOWN and not it.is_recent]


def folder_to_search(path: str) -> Path:
    """Return the work folder of a setup, and any other folder as it is."""
    if Path(path, "work").is_dir() and not is_job(Path(path)):
        return Path(path, "work")
    return Path(path)


def named_by(name: str) -> Path:
    """Return the path that a user means, who may have given an alias without its `alias/`."""
    if not os.path.exists(name) and is_job(Path("alias", name)):
        return Path("alias", name)
    return Path(name)


def is_job(folder: Path) -> bool:
    """Say whether Sisyphus has set a job up in this folder."""
    return any(os.path.isfile(f"{folder}/{name}") for name in ("job.save", *_FINISHED))


def find_jobs(top: Path, unreadable: Callable[[Path], None]) -> Iterator[Path]:
    """Yield each job once. It follows links, as jobs are often imported from other setups."""
    seen = set()
    waiting = [top]
    while waiting:
        folder = waiting.pop()
        try:
            status = folder.stat()
            if (status.st_dev, status.st_ino) in seen or _is_cleared(folder):
                continue
            seen.add((status.st_dev, status.st_ino))
            if is_job(folder):
                yield folder
            elif folder.name != OUR_FOLDER:  # which in older formats leads into RETURNN
                waiting += sorted(filter(os.path.isdir, folder.iterdir()), key=str, reverse=True)
        except OSError:
            unreadable(folder)


def _is_cleared(folder: Path) -> bool:
    """Say whether Sisyphus has moved this folder aside, to start its job anew."""
    _, cleared, number = folder.name.rpartition(".cleared.")
    return bool(cleared) and number.isdigit()


def examine(job: Path) -> JobReport:
    """Read a job's folder, but no more of it than `jobs` needs."""
    files = set(os.listdir(job))
    saved = functools.lru_cache(None)(lambda: read_saved_job(job))
    if files.isdisjoint(_FINISHED):
        can_resume = functools.lru_cache(None)(lambda it: recipes.can_resume(job, saved().id, it))
        tasks = unfinished_tasks(job, files, can_resume)
        state = _state(job, files, tasks)
        report = JobReport(job, state, tasks, is_half_resumed=_has_a_plan(job))
    else:
        report = JobReport(job, State.FINISHED)
    has_halted = any(task.has_ended or task.state.is_stopped for task in report.tasks)
    has_models = os.path.isdir(f"{job}/output/models")
    if not (has_halted or has_models or report.silent):
        return report
    config = read_text(job / "output/returnn.config")
    if not (has_halted or report.silent) and config and "torch_distributed" not in config:
        return report

    is_distributed = has_models and _is_distributed(config, saved())
    is_listed = is_distributed or (has_halted and bool(config or saved().has_root))
    return report._replace(
        saved=saved(),
        is_training=has_models and bool(config),
        is_distributed=is_distributed,
        is_listed=is_listed or bool(report.silent) or _has_a_known_error(report),
    )


def marker_stamp(marker: Path) -> int:
    """Return what tells an error marker from a later one of the same name."""
    return marker.lstat().st_mtime_ns


def _has_a_plan(job: Path) -> bool:
    """Say whether a `resume` was cut short, and the job has not run since.

    The plan's last marker is moved last, and has held the manager off if it is still the same.
    """
    if not os.path.exists(job / PLAN):
        return False
    prefix, _, markers, _, _, *stamp = json.loads(read_text(job / PLAN))
    if not os.path.lexists(job / markers[-1]) or os.path.lexists(job / (prefix + markers[-1])):
        return False
    return stamp in ([], [marker_stamp(job / markers[-1])])  # release 0.4.0 wrote no stamp


def _state(job: Path, files: set[str], tasks: Sequence[Task]) -> State:
    """Return the state of a job that has no `finished` marker of its own."""
    markers = [job / file for file in files if file.startswith("finished.")]
    if "hold" in files:
        return State.HOLD
    if not tasks:  # we cannot tell whether the finished tasks were the last
        return State.UNKNOWN if markers else State.ACTIVE
    state = state_of_job(tasks)
    if state is State.RETRY_ERROR and any(map(is_recent, markers)):
        return State.UNKNOWN  # to Sisyphus, a task that has only just finished may still run
    return state


def _has_a_known_error(report: JobReport) -> bool:
    causes = [task.reading.cause for task in report.stopped]
    return report.is_half_resumed or any(cause and cause.error for cause in causes)


def _is_distributed(config: str, saved: SavedJob) -> bool:
    """Say whether `torch_distributed` gets a value other than None, in Python or in JSON."""
    if not config:
        return saved.has_distributed_options
    for node in ast.walk(config_syntax.parse(config)):
        for name, value in _assignments(node):
            if _word(name) == "torch_distributed":
                return _word(value) not in (None, "null")
    return False


def _assignments(node: ast.AST) -> list[tuple[ast.AST | None, ast.AST]]:
    """Return each name with its value, from an assignment or the entries of a dict."""
    if isinstance(node, ast.Dict):
        return list(zip(node.keys, node.values))
    if isinstance(node, ast.Assign):
        return [(target, node.value) for target in node.targets]
    return []


def _word(node: ast.AST | None) -> object:
    """Return a name's text, a constant's value, and any other node as it is."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Constant):
        return node.value
    return node
