"""Decide whether `resume` may make a stopped job runnable again."""

from __future__ import annotations

import enum
import math
import os
import re
from pathlib import Path
from typing import NamedTuple, Sequence

from ..hooking import settings
from ..hooking.report import shortened
from ..sisyphus.commands import Redirection
from . import advice, logs, setups
from .advice import Attempt
from .errors import Error
from .job_folder import JobReport
from .setups import IMPORT, Import
from .submissions import read_submissions, read_usage
from .tasks import State, Task

_MOST_HOURS = 1  # of work that a clean start may repeat
# A word in the text of a list, as a string or as a `tk.Path`.
_WORD_OF_A_LIST = re.compile(r"""'([^']{0,1000})'|"([^"]{0,1000})"|<Path ([^>]{0,1000})>""")


class Outlook(enum.IntEnum):
    """What `resume` does with a job. The worst comes first."""

    LEFT_ALONE = enum.auto()
    TRANSIENT = enum.auto()  # `resume --transient` frees it
    CURABLE = enum.auto()


class Verdict(NamedTuple):
    """The outlook of a job, by the task that stands most in the way."""

    task: Task
    outlook: Outlook
    advice: str = ""  # empty where `resume` is all that it takes

    @property
    def error(self) -> Error | None:
        """The known error that has stopped the task, if any."""
        cause = self.task.reading.cause
        return cause.error if cause else None


def judge(report: JobReport, top: Path) -> Verdict:
    """Judge a job that has a stopped task. `top` is the folder that the user has named."""
    # A task that was only cut off runs again with the failed ones, and has no say.
    failed = [task for task in report.stopped if not task.was_cut_off] or report.stopped
    verdict = min((_judge_task(report, task) for task in failed), key=lambda it: it.outlook)
    if report.is_half_resumed:  # it was judged then, and some of the evidence has been moved since
        verdict = Verdict(verdict.task, Outlook.CURABLE)
    elif verdict.outlook is not Outlook.LEFT_ALONE:
        if obstacle := _why_not_now(report) or _why_no_clean_start(report, verdict):
            verdict = Verdict(verdict.task, Outlook.LEFT_ALONE, obstacle)
    real = os.path.realpath(report.path)
    if not f"{real}/".startswith(f"{os.path.realpath(top)}/"):
        text = f"It is a link to {real}. To resume that job, name it. {verdict.advice}"
        return Verdict(verdict.task, Outlook.LEFT_ALONE, text.strip())
    return verdict


def needs_a_clean_start(report: JobReport) -> bool:
    """Say whether a stopped task that may not cope with files of its own would meet some."""
    if not any(_may_stumble_over_its_files(report, task) for task in report.stopped):
        return False
    walks = (os.walk(report.path / folder) for folder in ("work", "output"))
    return any(subfolders or names for walk in walks for _, subfolders, names in walk)


def how_to_declare_dead(tasks: Sequence[Task]) -> str:
    """Return the step for tasks that the user finds neither running nor queued."""
    markers = shortened([task.file("error") for task in tasks], " ", most=100)
    return f"If the queue has no such task, run `touch {markers}` in the job's folder."


def _judge_task(report: JobReport, task: Task) -> Verdict:
    """Judge a task by its error alone, as if no other task stood in the way."""
    cause = task.reading.cause
    if cause is None or cause.error is None:
        return Verdict(task, Outlook.LEFT_ALONE, "We do not know its cause.")
    if cause.kind.passes and _goes_on_in_place(report, task):
        return Verdict(task, Outlook.TRANSIENT, cause.error.advice)
    if not cause.error.fix:
        way_out = f"{advice.advice(task.reading)} {_how_to_run_again(report, task)}"
        return Verdict(task, Outlook.LEFT_ALONE, way_out)
    for find in (_why_the_fix_is_no_help, _why_the_import_is_no_help, _why_it_would_fail_again):
        if obstacle := find(report, task, cause.error):
            way_out = f"{obstacle} {_how_to_run_again(report, task)}"
            return Verdict(task, Outlook.LEFT_ALONE, way_out)
    return Verdict(task, Outlook.CURABLE)


def _how_to_run_again(report: JobReport, task: Task) -> str:
    """Name the files to remove. Sisyphus submits a task that has neither marker nor log."""
    files = " and ".join(it for it in (task.file("error"), task.file("log")) if it in task.files)
    if _may_stumble_over_its_files(report, task):
        return f"To run it again, clear the job, or remove {files} if it copes with its own files."
    return f"To run it again, remove {files}."


def _why_the_fix_is_no_help(report: JobReport, task: Task, error: Error) -> str | None:
    """Say so if the attempt had the fix already, or the fix would not act in this job."""
    saved = report.saved
    attempt = advice.attempt_of(task.reading, error, saved.release)
    if advice.may_have_had_the_fix(attempt, error):
        return advice.advice(task.reading, saved.release)
    if attempt is Attempt.NOT_REACHED and task.reading.banner and task.reading.banner.is_hooked:
        return advice.advice(task.reading, saved.release)
    if settings.is_off(saved.own_variables) or error.fix in settings.skipped_fixes(saved.variables):
        return (
            f"The fix `{error.fix}` would cure it, and is switched off for this job. Switching it "
            "on keeps the hash."
        )
    if error.fix == "launchers" and not report.is_distributed:
        return "Its config does not set `torch_distributed`, so we leave its launcher alone."
    if error.needs_torchrun and not saved.has_distributed_options:
        return (
            "Its config's values do not set `torch_distributed`, so we leave its launcher alone. "
            'distributed_launch_cmd="torchrun" keeps the hash.'
        )
    return None


def _why_the_import_is_no_help(report: JobReport, task: Task, error: Error) -> str | None:
    """Say so if the import would not bring the fix to the process that has failed."""
    assert task.reading.cause
    cure = f"The fix `{error.fix}` would cure it, and keep the hash."
    if not task.reading.cause.is_below("sisyphus/"):
        if not report.saved.has_root:
            return f"{cure} We find no `returnn_root` in this job. {advice.INSTALL}"
        if not _is_redirected(report, task):
            return f"{cure} The log shows no command that the import reaches. {advice.INSTALL}"
        return None
    if report.saved.has_root and error.fix != "event_loop":  # which comes before `job.save`
        return None
    if setups.import_for(report.path) is Import.EVERYWHERE:
        return None
    only_if = f"but reaches this job only if you {IMPORT}"
    return f"The fix `{error.fix}` cures it, {only_if}. That keeps the hash."


def _is_redirected(report: JobReport, task: Task) -> bool:
    """Say whether a worker with the import would give the fixes to the program that has failed."""
    command, saved = task.reading.command, report.saved
    if not command or not saved.root:  # then go by the scripts that the tracebacks name
        return not task.reading.facts.isdisjoint(logs.NAMES_A_SCRIPT)
    if "dist_compat/" in command:  # an earlier release has redirected it
        return True
    redirection = Redirection(saved.root, saved.pythons, str(report.path), lambda _: "our entry")
    folder = os.path.abspath(report.path / "work")
    if not command.startswith("["):
        return redirection.of_shell_text(command, folder) != command
    words = ["".join(forms) for forms in _WORD_OF_A_LIST.findall(command)]
    return redirection.of_words(words, folder) != words


def _why_it_would_fail_again(report: JobReport, task: Task, error: Error) -> str | None:
    if error.name in task.earlier_errors:
        return "It has failed so again after a `resume`. See whether the import was missing then."
    return None


def _why_not_now(report: JobReport) -> str | None:
    """Name the tasks that may still run, if `resume` has to wait for them."""
    unsure = [task for task in report.tasks if not task.has_ended]
    if not needs_a_clean_start(report):
        # Only the stopped tasks' own files move. So a task that has long been silent is left to
        # the manager, which asks the queue.
        unsure = [it for it in unsure if it.state is not State.UNKNOWN or it.is_recent]
    if unsure:
        names = shortened([f"{task.name}.{task.number}" for task in unsure], ", ")
        wait = f"These tasks may be queued or running: {names}. Wait for them, or cancel them."
        return f"{wait} {how_to_declare_dead(unsure)} Then run `resume` again."
    undecided = [task for task in report.tasks if task.state is State.INTERRUPTED]
    if undecided and not any(task.state is State.ERROR for task in report.tasks):
        return (
            "We cannot tell whether the task can resume. If it can, the manager submits it again. "
            f"{how_to_declare_dead(undecided)} Then run `resume` again."
        )
    return None


def _why_no_clean_start(report: JobReport, verdict: Verdict) -> str | None:
    """Say so if the job needs a clean start, and that would repeat too much work."""
    if not needs_a_clean_start(report) or _hours_to_repeat(report) <= _MOST_HOURS:
        return None
    return (
        "The task may not cope with the files that it has left, and a clean start would repeat "
        f"much work. {_how_to_run_again(report, verdict.task)}"
    )


def _goes_on_in_place(report: JobReport, task: Task) -> bool:
    """Say whether the task can resume, or else is seen to be a training, which RETURNN resumes."""
    if task.can_resume is not None:
        return task.can_resume
    return report.is_training and task.name == "run"


def _may_stumble_over_its_files(report: JobReport, task: Task) -> bool:
    """Say whether a task has begun its work, and is not known to be able to resume."""
    if _goes_on_in_place(report, task) or task.name == "create_files":  # which only overwrites
        return False
    if task.log is None:  # it has never started
        return False
    return logs.HAS_BEGUN in task.reading.facts or not advice.is_in_the_worker(task.reading)


def _hours_to_repeat(report: JobReport) -> float:
    """Add up the tasks' times. That of a stopped one counts only if it may be able to resume."""
    job = report.path
    if any(job.glob("output/models/*")):
        return math.inf
    may_resume = {(it.name, it.number) for it in report.stopped if it.can_resume is not False}
    for name in {name for name, _ in may_resume}:
        submitted = [number for numbers, _ in read_submissions(job, name) for number in numbers]
        own = [number for number in submitted if (name, number) in may_resume]
        if len(own) > len(set(own)):
            return math.inf  # a usage file has only the last of the attempts
    lost_anyway = {job / it.file("usage") for it in report.stopped if it.can_resume is False}
    files = set(job.glob("usage.*")) - lost_anyway
    return sum(float(read_usage(path).get("used_time", 0)) for path in files)
