"""`returnn-dist-compat resume`, on folders laid out as Sisyphus does. sisyphus/ tries it on real ones."""

import ast
import os
from pathlib import Path

import pytest
from support.job_folders import CURED, SINGLE, failure, submissions

from returnn_dist_compat.cli import main

CHECKPOINT = {"output/models/epoch.001.pt": "weights", "usage.run.1": "{}", "finished.create_files.1": ""}


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def in_sisyphuss_sight(job):
    return sorted(path.name for path in job.iterdir() if path.name.startswith(("error", "log", "usage", "submit")))


def history(job):
    return [ast.literal_eval(line) for line in (job / "submit_log.run").read_text().splitlines()]


@pytest.mark.parametrize(
    "files",
    [
        {**failure(CURED), "submit_log.run": submissions(1)},
        {"log.run.1": CURED, "submit_log.run": submissions(1) * 5},
        {"error.run.1": "", "log.run.1.0": "Connection reset by peer", "log.run.1.1": CURED},
    ],
    ids=["failed", "retried five times", "on two nodes"],
)
def test_the_task_looks_as_if_it_had_never_run_and_nothing_is_lost(make, capsys, files):
    job = make(files={**CHECKPOINT, **files})
    before = contents(job)
    assert main(["resume", "--dry-run"]) == 0 and contents(job) == before
    assert "1 job would be runnable again" in capsys.readouterr().out

    assert main(["resume"]) == 0 and in_sisyphuss_sight(job) == []
    said, after = capsys.readouterr().out, contents(job)
    assert "1 job runnable again" in said and "Next: add `import returnn_dist_compat`" in said
    assert before.items() <= {name.replace("before_resume.1.", ""): text for name, text in after.items()}.items()
    assert main(["resume"]) == 0 and contents(job) == after and "0 jobs runnable" in capsys.readouterr().out
    assert not os.path.exists("unpickled")


def test_raised_requirements_stay_and_no_longer_count_as_tries(make):
    job = make(files={**failure(CURED), "submit_log.run": submissions(1, 2, 4, 8, 8)})
    main(["resume"])
    assert history(job) == [([1], {"mem": 4.0, "time": hours, "completed_fraction": -1}) for hours in (1, 8)]
    assert (job / "before_resume.1.submit_log.run").read_text() == submissions(1, 2, 4, 8, 8)


def test_the_history_of_a_sisyphus_that_records_no_progress_gains_no_key(make):
    """That Sisyphus keeps raised requirements only while the first submission equals the recipe's."""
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
    assert in_sisyphuss_sight(job) == ["log.run.1", "submit_log.run"] and [ids for ids, _ in history(job)] == [[1]]


def test_a_second_failure_gets_a_second_round(make):
    job = make(files=failure(CURED))
    main(["resume"])
    for name, text in failure("Weights only load failed").items():
        (job / name).write_text(text)
    main(["resume"])
    assert [(job / f"before_resume.{n}.log.run.1").read_text() for n in (1, 2)] == [CURED, "Weights only load failed"]


def test_it_touches_no_other_job(make, tmp_path, capsys):
    make("FinishedTraining.a", files={**failure(CURED), "finished": ""})
    make("Other.b", SINGLE, files=failure("torch.OutOfMemoryError: CUDA out of memory"))
    make("RunningTraining.c", files={**CHECKPOINT, "log.run.1": CURED, "submit_log.run": submissions(1) * 5}, age=1)
    make("HalfRunning.d", files={**failure(CURED), "log.run.2": "", "usage.run.2": "{}"}, age=1)
    make("Mixed.e", files={**failure(CURED), **failure("ValueError: mine", "run.2")})
    make("Horovod.f", SINGLE, files=failure("mpirun: There are not enough slots available"))
    before = contents(tmp_path)
    assert main(["resume"]) == 0 and contents(tmp_path) == before
    assert "0 jobs runnable again, and 4 left alone" in capsys.readouterr().out


def test_paths_choose_the_jobs_and_a_wrong_one_changes_nothing(make, capsys):
    first, second = (make(f"Training.{name}", files=failure(CURED)) for name in "ab")
    assert main(["resume", str(first), "gone"]) == 2 and "gone is no folder" in capsys.readouterr().err
    assert main(["resume", f"{first}/", os.path.relpath(first)]) == 0 and "1 job runnable" in capsys.readouterr().out
    assert [(job / "error.run.1").exists() for job in (first, second)] == [False, True]


@pytest.mark.parametrize("marker", [{"error.run.1": ""}, {}], ids=["failed", "retry_error"])
@pytest.mark.parametrize("renames", range(4))
def test_it_may_be_interrupted_at_any_step(make, monkeypatch, marker, renames):
    files = {**CHECKPOINT, **marker, "log.run.1": CURED, "submit_log.run": submissions(1, 2, 4, 8)}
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
    assert main(["resume"]) == 0 and in_sisyphuss_sight(job) == ["submit_log.run"]
    assert [it["time"] for _, it in history(job)] == [1, 8]
    assert {text.encode() for text in files.values()} <= set(contents(job).values())
