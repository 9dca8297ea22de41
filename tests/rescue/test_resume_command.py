"""`returnn-dist-compat resume`, on folders laid out as Sisyphus does.

sisyphus/ tries it on real ones.
"""

import ast
import fcntl
import functools
import itertools
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.job_folders import (
    CURED,
    IN_A_RECIPE,
    RATE_REFUSED,
    SINGLE,
    START,
    failure,
    saved_job,
    submissions,
    traceback,
)

from returnn_dist_compat.cli import main, resume
from returnn_dist_compat.sisyphus.banner import Banner

CHECKPOINT = {
    "output/models/epoch.001.pt": "weights",
    "usage.run.1": "{}",
    "finished.create_files.1": "",
}
ENDED = CURED + "Max resources: Run time: 0:00:05\n"  # a worker's last words


def contents(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def in_sisyphuss_sight(job):
    return sorted(
        path.name
        for path in job.iterdir()
        if path.name.startswith(("error", "log", "usage", "submit"))
    )


def history(job):
    return [ast.literal_eval(line) for line in (job / "submit_log.run").read_text().splitlines()]


@pytest.mark.parametrize(
    "files",
    [
        {**failure(CURED), "submit_log.run": submissions(1)},
        {"log.run.1": ENDED, "submit_log.run": submissions(1) * 5},
        {"error.run.1": "", "log.run.1.0": "Connection reset by peer", "log.run.1.1": CURED},
    ],
    ids=["failed", "retried five times", "on two nodes"],
)
def test_the_task_looks_as_if_it_had_never_run_and_nothing_is_lost(make, capsys, files):
    job = make(files={**CHECKPOINT, **files})
    before = contents(job)
    assert main(["resume", "--dry-run"]) == 0
    assert contents(job) == before
    assert "1 job would be runnable again" in capsys.readouterr().out

    assert main(["resume"]) == 0
    assert in_sisyphuss_sight(job) == []
    said, after = capsys.readouterr().out, contents(job)
    assert "1 job runnable again" in said
    assert "Next: import returnn_dist_compat in settings.py" in said
    assert (
        before.items()
        <= {name.replace("before_resume.1.", ""): text for name, text in after.items()}.items()
    )
    assert main(["resume"]) == 0
    assert contents(job) == after
    assert "0 jobs runnable" in capsys.readouterr().out
    assert not os.path.exists("unpickled")


def test_raised_requirements_stay_and_no_longer_count_as_tries(make):
    job = make(files={**failure(CURED), "submit_log.run": submissions(1, 2, 4, 8, 8)})
    main(["resume"])
    assert history(job) == [
        ([1], {"mem": 4.0, "time": hours, "completed_fraction": -1}) for hours in (1, 8)
    ]
    assert (job / "before_resume.1.submit_log.run").read_text() == submissions(1, 2, 4, 8, 8)


def test_the_history_of_a_sisyphus_that_records_no_progress_gains_no_key(make):
    """It keeps raised requirements only while the first submission equals the recipe's."""
    entries = [([1], {"mem": 4.0, "time": hours}) for hours in (1, 2, 8, 8)]
    job = make(files={**failure(CURED), "submit_log.run": "".join(f"{it}\n" for it in entries)})
    main(["resume"])
    assert history(job) == [entries[0], entries[-1]]


def test_the_other_tasks_of_an_array_keep_their_history(make):
    files = {
        **failure(CURED, "run.2"),
        "finished.run.1": "",
        "log.run.1": "",
        "submit_log.run": submissions(1, numbers=(1, 2)),
    }
    job = make(files=files)
    main(["resume"])
    assert in_sisyphuss_sight(job) == ["log.run.1", "submit_log.run"]
    assert [ids for ids, _ in history(job)] == [[1]]


def test_a_second_failure_gets_a_second_round(make):
    job = make(files=failure(CURED))
    main(["resume"])
    for name, text in failure(RATE_REFUSED).items():
        (job / name).write_text(text)
    main(["resume"])
    assert [(job / f"before_resume.{n}.log.run.1").read_text() for n in (1, 2)] == [
        CURED,
        RATE_REFUSED,
    ]


def test_a_job_that_fails_the_same_way_after_a_resume_is_never_called_curable_again(make, capsys):
    job = make(files=failure(CURED))
    main(["resume"])
    for name, text in failure(CURED).items():
        (job / name).write_text(text)
    before = contents(job)
    assert main(["resume"]) == 0
    assert contents(job) == before
    assert "failed so again" in capsys.readouterr().out


def test_a_task_that_may_be_alive_is_left_alone_however_old_its_sign_of_life(make, capsys):
    usage = repr({"host": "another", "pid": 1})
    job = make(
        files={"log.run.1": CURED, "usage.run.1": usage, "submit_log.run": submissions(1) * 5},
        age=500,
    )
    before = contents(job)
    assert main(["resume"]) == 0
    assert contents(job) == before
    main(["jobs"])
    assert "`touch error.run.1`" in capsys.readouterr().out
    (job / "error.run.1").touch()
    main(["resume"])
    assert in_sisyphuss_sight(job) == []


def test_a_task_that_cannot_resume_starts_clean_and_nothing_is_deleted(make):
    job = make(
        "ReturnnSearchJobV2.a",
        SINGLE,
        files={**failure(RATE_REFUSED), "finished.create_files.1": ""},
    )
    (job / "work").mkdir()
    (job / "work/report").write_text("half")
    before = set(contents(job).values())
    assert main(["resume"]) == 0
    assert before <= set(contents(job).values())
    assert os.listdir(job / "work") == os.listdir(job / "output") == []
    assert not list(job.glob("finished*"))


def test_a_clean_start_that_would_repeat_hours_of_work_is_left_to_the_user(make, capsys):
    job = make(
        "Own.a", SINGLE, files={**failure(RATE_REFUSED), "usage.run.1": "{'used_time': 30.0}"}
    )
    before = contents(job)
    assert main(["resume"]) == 0
    assert contents(job) == before
    assert "repeat much work" in capsys.readouterr().out


def test_an_array_of_300_tasks_is_resumed(make):
    numbers = range(1, 301)
    files = {
        name: text for number in numbers for name, text in failure(CURED, f"run.{number}").items()
    }
    job = make(files={**files, "submit_log.run": submissions(1, numbers=numbers)})
    assert main(["resume"]) == 0
    assert in_sisyphuss_sight(job) == []


def test_a_link_into_another_setup_is_followed_only_when_it_is_named(make, capsys, tmp_path):
    job = make(files=failure(CURED))
    job.rename(tmp_path / "theirs")
    job.symlink_to(tmp_path / "theirs")
    assert main(["resume"]) == 0
    assert (job / "error.run.1").exists()
    assert f"a link to {tmp_path}/theirs" in capsys.readouterr().out
    assert main(["resume", str(job)]) == 0
    assert not (job / "error.run.1").exists()
    assert f"a link to {tmp_path}/theirs" in capsys.readouterr().out


@pytest.mark.parametrize(
    "name, error, is_freed",
    [
        ("ReturnnTrainingJob.a", traceback("RuntimeError: CUDA error: unknown error"), True),
        ("ReturnnTrainingJob.a", traceback("OSError: [Errno 28] No space left on device"), True),
        ("ReturnnTrainingJob.a", "srun: error: Node failure on cn-07", True),
        ("ReturnnTrainingJob.a", traceback("torch.OutOfMemoryError: CUDA out of memory"), False),
        ("TorchOnnxExportJob.a", traceback("RuntimeError: CUDA error: unknown error"), False),
    ],
)
def test_only_the_flag_frees_a_resumable_task_after_a_passing_fault(make, name, error, is_freed):
    job = make(name, files=failure(START + error))
    assert main(["resume"]) == 0
    assert (job / "error.run.1").exists()
    assert main(["resume", "--transient"]) == 0
    assert (job / "error.run.1").exists() != is_freed


def test_it_touches_no_other_job(make, tmp_path, capsys):
    make("FinishedTraining.a", files={**failure(CURED), "finished": ""})
    make("Other.b", SINGLE, files=failure("torch.OutOfMemoryError: CUDA out of memory"))
    make(
        "RunningTraining.c",
        files={**CHECKPOINT, "log.run.1": CURED, "submit_log.run": submissions(1) * 5},
        age=1,
    )
    make("HalfRunning.d", files={**failure(CURED), "log.run.2": "", "usage.run.2": "{}"}, age=1)
    make("Mixed.e", files={**failure(CURED), **failure("ValueError: mine", "run.2")})
    make("Horovod.f", SINGLE, files=failure("mpirun: There are not enough slots available"))
    before = contents(tmp_path)
    assert main(["resume"]) == 0
    assert contents(tmp_path) == before
    assert "0 jobs runnable again, and 4 left alone" in capsys.readouterr().out


def test_paths_choose_the_jobs_and_a_wrong_one_changes_nothing(make, capsys):
    first, second = (make(f"Training.{name}", files=failure(CURED)) for name in "ab")
    assert main(["resume", str(first), "gone"]) == 2
    assert "gone is no folder" in capsys.readouterr().err
    assert main(["resume", f"{first}/", os.path.relpath(first)]) == 0
    assert "1 job runnable" in capsys.readouterr().out
    assert [(job / "error.run.1").exists() for job in (first, second)] == [False, True]


@pytest.mark.parametrize("marker", [{"error.run.1": ""}, {}], ids=["failed", "retry_error"])
@pytest.mark.parametrize("renames", range(4))
def test_it_may_be_interrupted_at_any_step(make, monkeypatch, marker, renames):
    files = {**CHECKPOINT, **marker, "log.run.1": ENDED, "submit_log.run": submissions(1, 2, 4, 8)}
    job, left = make(files=files), [renames]

    def interrupting(real):
        def rename(*paths):
            left[0] -= 1
            if left[0] < 0:
                raise KeyboardInterrupt
            real(*paths)

        return rename

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", interrupting(os.rename))
        patch.setattr(Path, "replace", interrupting(Path.replace))
        assert main(["resume"]) == 130
    assert main(["resume"]) == 0
    assert in_sisyphuss_sight(job) == ["submit_log.run"]
    assert [it["time"] for _, it in history(job)] == [1, 8]
    assert {text.encode() for text in files.values()} <= set(contents(job).values())


def test_a_checkpoint_is_never_moved_aside(make, capsys):
    """Whether or not we know that the task resumes, and whatever its usage file says."""
    cannot_resume = Banner("0.1.0", is_hooked=False, can_resume=False, fixes_off=()).line()
    logs = {"Training.a": RATE_REFUSED, "Training.b": f"{cannot_resume}\n{IN_A_RECIPE}"}
    jobs = [make(name, files={**CHECKPOINT, **failure(log)}) for name, log in logs.items()]
    assert main(["resume"]) == 0
    assert "repeat much work" in capsys.readouterr().out
    assert [(job / "error.run.1").exists() for job in jobs] == [False, True]
    assert all((job / "output/models/epoch.001.pt").read_text() == "weights" for job in jobs)


def job_with_leftovers(make, tmp_path, name):
    files = {**failure(IN_A_RECIPE), "finished.create_files.1": "", "usage.run.1": "{}", "hold": ""}
    job = make(name, SINGLE, files={**files, "submit_log.run": submissions(1)})
    declared = [SimpleNamespace(path="declared")]
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, _sis_output_dirs=declared))
    for folder in ("work", "output/declared", "output/its own"):
        (job / folder).mkdir()
        (job / folder / "half").write_text(folder)
    return job


def tree(job):
    return {str(path.relative_to(job)) for path in job.rglob("*")}


def test_a_clean_start_has_what_sisyphus_sets_up_and_no_folder_that_the_task_made(make, tmp_path):
    job = job_with_leftovers(make, tmp_path, "Dump.a")
    assert main(["resume"]) == 0
    visible = {name for name in tree(job) if not name.startswith("before_resume")}
    assert visible == {"job.save", "info", "hold", "work", "output", "output/declared"}


def test_a_clean_start_may_be_interrupted_at_any_step(make, tmp_path, monkeypatch):
    expected = job_with_leftovers(make, tmp_path, "Dump.whole")
    main(["resume"])
    for steps in itertools.count():
        job, calls = job_with_leftovers(make, tmp_path, f"Dump.{steps}"), itertools.count()

        def step(real, *arguments, steps=steps, calls=calls, **options):
            if next(calls) == steps:
                raise KeyboardInterrupt
            return real(*arguments, **options)

        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "mkdir", "unlink"):
                patch.setattr(os, name, functools.partial(step, getattr(os, name)))
            status = main(["resume"])
        assert main(["resume"]) == 0
        assert tree(job) - {"before_resume.plan"} == tree(expected)
        if status == 0:
            break
    assert steps >= 7


def test_an_array_whose_markers_are_half_moved_is_finished_by_the_next_call(make, monkeypatch):
    job = make(files={**failure(CURED), **failure(CURED, "run.2")})
    real = os.rename

    def rename(source, target):
        if source.name == "error.run.2":
            raise KeyboardInterrupt
        real(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", rename)
        assert main(["resume"]) == 130
    assert main(["resume"]) == 0
    assert list(job.glob("error.*")) == []


def test_a_plan_that_was_done_but_not_removed_frees_no_later_failure(make, monkeypatch):
    job = make(files=failure(CURED))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *_, **__: None)
        main(["resume"])
    assert (job / "before_resume.plan").exists()
    for name, text in failure(START + traceback("ValueError: of the user's own")).items():
        (job / name).write_text(text)
    before = contents(job)
    assert main(["resume"]) == 0
    assert contents(job) == before


def test_a_clean_start_makes_a_declared_folder_with_its_parents(make, tmp_path):
    job = job_with_leftovers(make, tmp_path, "Dump.a")
    declared = [SimpleNamespace(path="deep/inside")]
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, _sis_output_dirs=declared))
    assert main(["resume"]) == 0
    assert (job / "output/deep/inside").is_dir()


SECOND_TASKS = {
    "queued": {},
    "running": {"log.run.2": START, "usage.run.2": "{'host': 'another'}"},
    "requeued": {"log.run.2": "error: *** JOB 7 ON a CANCELLED AT 1 DUE TO JOB REQUEUE ***"},
}


@pytest.mark.parametrize("second", SECOND_TASKS)
def test_no_clean_start_is_made_under_a_task_that_may_still_run(make, capsys, second):
    files = {**failure(IN_A_RECIPE), "submit_log.run": submissions(1, numbers=(1, 2))}
    job = make("Dump.a", SINGLE, files={**files, **SECOND_TASKS[second]})
    before = contents(job)
    main(["resume"])
    assert contents(job) == before
    said = capsys.readouterr().out
    assert "queued or running: run.2. Wait for them, or cancel them." in said
    assert "`touch error.run.2`" in said

    (job / "error.run.2").touch()
    main(["resume"])
    assert in_sisyphuss_sight(job) == os.listdir(job / "output") == []


@pytest.mark.parametrize(
    "log", [START + "Max resources: ", START, "error: *** JOB 7 CANCELLED AT 1 DUE TO TIME LIMIT"]
)
def test_an_interrupted_task_that_can_resume_does_not_hold_up_a_failed_one(make, log):
    job = make(files={**failure(CURED), "log.run.2": log})
    main(["resume"])
    assert in_sisyphuss_sight(job) == ["log.run.2"]
    assert not list(job.glob("*error.run.2"))


def test_while_the_manager_may_submit_a_task_again_nothing_is_moved(make):
    history = submissions(1, numbers=(1, 2)) + submissions(1) * 3
    make(files={"log.run.1": ENDED, "log.run.2": ENDED, "submit_log.run": history})
    make("Unknown.a", SINGLE, files={"log.run.1": ENDED})
    before = contents(Path("work"))
    main(["resume"])
    assert contents(Path("work")) == before


@pytest.mark.parametrize("marker", ["finished", "finished.run.1"])
def test_a_job_is_judged_again_at_the_moment_of_acting_and_under_a_lock(make, monkeypatch, marker):
    job = make(files=failure(CURED))
    real = fcntl.flock

    def finish_meanwhile(file, how):
        real(file, how)
        with open(job / "job.save") as rival, pytest.raises(BlockingIOError):
            real(rival, fcntl.LOCK_EX | fcntl.LOCK_NB)
        (job / marker).touch()

    monkeypatch.setattr(fcntl, "flock", finish_meanwhile)
    assert resume.run(["work"], dry_run=False, transient=False) == 0
    assert in_sisyphuss_sight(job) == ["error.run.1", "log.run.1"]


def test_a_plan_that_was_cut_short_is_void_once_the_job_has_run_again(make, monkeypatch):
    job = make(files=failure(CURED))
    with monkeypatch.context() as patch:
        patch.setattr(os, "rename", lambda *_: exec("raise KeyboardInterrupt"))
        assert main(["resume"]) == 130
    (job / "error.run.1").unlink()
    for name, text in failure(START + traceback("ValueError: of the user's own")).items():
        (job / name).write_text(text)
    main(["resume"])
    assert (job / "error.run.1").exists()


def test_the_files_of_an_array_are_each_read_a_few_times(make, monkeypatch):
    numbers = range(1, 41)
    files = {"submit_log.run": submissions(1, numbers=numbers)}
    for number in numbers:
        files.update({**failure(IN_A_RECIPE, f"run.{number}"), f"usage.run.{number}": "{}"})
    job, opened, real = make("Dump.a", SINGLE, files=files), [], open
    monkeypatch.setattr("builtins.open", lambda *it, **more: opened.append(it) or real(*it, **more))
    main(["jobs"])
    assert 40 < sum(job.name in str(it[0]) for it in opened) < 4 * 40
