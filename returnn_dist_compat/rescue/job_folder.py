"""Read a Sisyphus work folder, by the default file names. It changes and executes nothing."""

from __future__ import annotations

import ast
import contextlib
import enum
import os
import re
import time
from pathlib import Path
from typing import Callable, Iterator, Mapping, NamedTuple, Sequence

from ..sisyphus import hooked_root
from ..sisyphus.files import SIZE_LIMIT, read_info, read_text, sets_torch_distributed
from .logs import Cause, Reading, read_log
from .pickles import attribute, read_saved_job

_MOST_SUBMISSIONS = 3  # Sisyphus's MAX_SUBMIT_RETRIES
_HEARTBEAT = 100  # seconds after its last sign of life for which Sisyphus takes a task to be running
_FIXES_OF_FORMAT_1 = ("backend", "data_workers", "ddp_iterations", "checkpoints", "learning_rates")
_TASK_FILE = re.compile(r"(error|log|usage)\.(\w+)\.(\d+)(?:\.\d+)?")  # on several nodes, a log for each
ASIDE = "before_resume"  # `resume` renames FILE to before_resume.N.FILE
# i6_core's jobs, by whether their task `run` has a resume method.
_RESUMES = re.compile(r"Returnn(Training|RasrTraining|Forward|ComputePrior|DumpHDF|SearchFromFile)\w*Job(V2)?\.")
_CANNOT_RESUME = re.compile(r"(TorchOnnxExport|Average\w+Checkpoints|ReturnnSearch|ExtractDataset\w+)Job(V2)?\.")

Listing = Mapping[str, "os.DirEntry[str]"]


class State(enum.Enum):
    """By Sisyphus's names, where it has them."""

    FINISHED = "finished"
    ACTIVE = "waiting or running"
    ERROR = "error"
    RETRY_ERROR = "retry_error"
    NOT_RESUMABLE = "interrupted_not_resumable"
    INTERRUPTED = "interrupted"  # of a class that we do not know; the manager restarts it if it can


STOPPED = (State.ERROR, State.RETRY_ERROR, State.NOT_RESUMABLE, State.INTERRUPTED)


class Task(NamedTuple):
    name: str
    number: int
    state: State
    log: Path | None = None  # the one that holds the cause, else any
    cause: Cause | None = None
    is_curable: bool = False


class JobReport(NamedTuple):
    path: Path
    alias: str | None
    is_distributed: bool
    is_hooked: bool
    state: State
    stopped: Sequence[Task] = ()
    has_running_task: bool = False

    @property
    def worst(self) -> Task | None:
        """The stopped task to tell of: one that we do not cure, if there is any."""
        return min(self.stopped, key=lambda task: task.is_curable, default=None)

    @property
    def is_curable(self) -> bool:
        return bool(self.worst and self.worst.is_curable)


def work_folder(path: str) -> Path:
    """`path` may be a setup as well."""
    return Path(path, "work") if Path(path, "work").is_dir() and not is_job(listing(Path(path))) else Path(path)


def listing(folder: Path) -> Listing:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return {entry.name: entry for entry in entries}
    return {}


def is_job(files: Listing) -> bool:
    return any(name in files and os.path.isfile(files[name]) for name in ("job.save", "finished", "finished.tar.gz"))


def find_jobs(top: Path, unreadable: Callable[[Path], None]) -> Iterator[tuple[Path, Listing]]:
    """Follows links, as jobs are often imported from other setups, and visits each folder once."""
    seen, waiting = set(), [str(top)]
    while waiting:
        folder = Path(waiting.pop())
        with contextlib.suppress(OSError):  # it has gone since its parent was listed
            status = folder.stat()
            if (status.st_dev, status.st_ino) in seen or re.search(r"\.cleared\.\d+$", folder.name):
                continue
            seen.add((status.st_dev, status.st_ino))
            files = listing(folder)
            if is_job(files):
                yield folder, files
            elif not files and not os.access(folder, os.R_OK):
                unreadable(folder)
            elif folder.name != hooked_root.FOLDER:  # that leads into RETURNN
                waiting += sorted((entry.path for entry in files.values() if os.path.isdir(entry)), reverse=True)


def examine(job: Path, files: Listing | None = None) -> JobReport | None:
    """None for a job that is neither a distributed training, nor a RETURNN job that has stopped."""
    files = listing(job) if files is None else files
    is_finished = "finished" in files or "finished.tar.gz" in files
    is_distributed = _trains_distributed(job)
    started = {} if is_finished else _started_tasks(files)
    if not (is_distributed or started):
        return None
    saved = read_saved_job(job)
    if not (is_distributed or saved.attributes.get("returnn_root") or os.path.exists(f"{job}/output/returnn.config")):
        return None
    is_format_2 = bool(saved.package and saved.release != "0.1.0")

    tasks = []
    for (name, number), own_files in started.items():
        task = _examine_task(job, files, name, number, own_files, is_format_2)
        needs_ranks = task.cause and task.cause.error and task.cause.error.fix == "launchers"
        tasks.append(task._replace(is_curable=task.is_curable and (is_distributed or not needs_ranks)))
    stopped = [task for task in tasks if task.state in STOPPED]
    if not (is_distributed or stopped):
        return None
    alias = next(iter(read_info(job, "ALIAS")), None)
    state = State.FINISHED if is_finished else stopped[0].state if stopped else State.ACTIVE
    return JobReport(job, alias, is_distributed, bool(saved.package), state, stopped, len(stopped) < len(tasks))


def _trains_distributed(job: Path) -> bool:
    if not os.path.isdir(f"{job}/output/models"):
        return False
    config = read_text(job / "output/returnn.config")
    if config:
        return sets_torch_distributed(config)
    config = attribute(read_saved_job(job).attributes, "returnn_config")  # its first task has not run yet
    return any(
        attribute(attribute(config, part), "torch_distributed") is not None for part in ("config", "post_config")
    )


def _started_tasks(files: Listing) -> dict[tuple[str, int], list[str]]:
    """The tasks that have begun and not finished, with their markers, logs and usage files."""
    tasks: dict[tuple[str, int], list[str]] = {}
    for match in filter(None, map(_TASK_FILE.fullmatch, sorted(files))):
        if f"finished.{match[2]}.{match[3]}" not in files:
            tasks.setdefault((match[2], int(match[3])), []).append(match[0])
    return tasks


def files_of_task(files: Listing, name: str, number: int) -> list[str]:
    return _started_tasks(files).get((name, number), [])


def resume_round(files: Listing, name: str, number: int) -> str:
    """The prefix under which `resume` puts the task's files. A round is over once the marker has been moved."""
    count = 1
    while f"{ASIDE}.{count}.error.{name}.{number}" in files:
        count += 1
    return f"{ASIDE}.{count}."


def _examine_task(job: Path, files: Listing, name: str, number: int, own: list[str], is_format_2: bool) -> Task:
    marker, first_log = (f"{kind}.{name}.{number}" for kind in ("error", "log"))
    logs = [it for it in own if it.startswith("log.")]
    state = State.ERROR if marker in own else _state_without_marker(job, name, number) if first_log in own else None
    last_sign = max(_time_of(job / it) for it in own)
    # A submission after the last sign of life means that the task waits in the queue.
    if state is None or (state is not State.ERROR and _time_of(job / f"submit_log.{name}") > last_sign + 2):
        return Task(name, number, State.ACTIVE)

    moved = resume_round(files, name, number) + first_log  # by a `resume` that was interrupted
    logs += [it for it in files if it == moved or it.startswith(f"{moved}.")]
    readings = {job / it: _read_end(job / it) for it in logs if os.path.isfile(files[it])}
    log, reading = min(
        readings.items(), key=lambda it: _cause_priority(it[1]), default=(None, Reading(None, False, False))
    )
    heartbeat = _time_of(job / f"usage.{name}.{number}")
    is_alive = heartbeat and time.time() - last_sign < _HEARTBEAT and not reading.worker_has_ended
    if is_alive and (state is not State.ERROR or heartbeat > _time_of(job / marker) + 5):
        return Task(name, number, State.ACTIVE)

    fix = reading.cause and reading.cause.error and reading.cause.error.fix
    had_that_fix = reading.ran_with_us and (fix in _FIXES_OF_FORMAT_1 or is_format_2)
    return Task(name, number, state, log, reading.cause, bool(fix) and not had_that_fix)


def _state_without_marker(job: Path, name: str, number: int) -> State | None:
    """What Sisyphus makes of a task that has started and is no longer running. None if it submits it again."""
    progress = [it.get("completed_fraction") or 0 for ids, it in read_submissions(job, name) if number in ids]
    numbers = [it for it in progress if isinstance(it, (int, float))]
    if sum(it >= numbers[-1] for it in numbers) > _MOST_SUBMISSIONS:
        return State.RETRY_ERROR
    if name == "create_files" or _CANNOT_RESUME.match(job.name):
        return State.NOT_RESUMABLE
    return None if _RESUMES.match(job.name) or os.path.isdir(job / "output/models") else State.INTERRUPTED


def _cause_priority(reading: Reading) -> int:
    """Lower for a log that says more about the cause."""
    if reading.cause is None:
        return 3
    return 1 if reading.cause.error is None else 2 * reading.cause.error.is_secondary


def read_submissions(job: Path, task: str) -> list[tuple[list[int], dict[str, object]]]:
    """The task numbers and the requirements of each submission. A damaged line is left out."""
    submissions = []
    for line in read_text(job / f"submit_log.{task}").splitlines():
        with contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            if len(line) < 100_000:  # parsing takes a hundred times the memory
                numbers, requirements = ast.literal_eval(line)
                submissions.append((list(numbers), dict(requirements)))
    return submissions


def _read_end(log: Path) -> Reading:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - SIZE_LIMIT))
        return read_log(file)
    return Reading(None, False, False)


def _time_of(path: Path) -> float:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return 0
