"""`returnn-dist-compat jobs`, on folders laid out as Sisyphus does. sisyphus/ tries it on real ones."""

import gzip
import json
import os
import pty
import shlex
import subprocess
import tarfile

import pytest
from support import environment, new_python, passed, run
from support.job_folders import CURED, SINGLE, failure, submissions

from returnn_dist_compat.cli import main

COMMAND = new_python("-m", "returnn_dist_compat", "jobs")
NAME_ERROR = "NameError: name 'np' is not defined\n"
IN_THE_CONFIG = f'  File "/returnn/util/basic.py", line 1\n  File "/job/output/returnn.config", line 9\n{NAME_ERROR}'
IN_THE_RATES = f'  File "/returnn/learning_rate_control.py", line 1\n  File "<string>", line 2\n{NAME_ERROR}'
IN_THE_PLOT = f'  File "/i6_core/returnn/training.py", line 1\n  File "<string>", line 2\n{NAME_ERROR}'
BY_MPIRUN = "ValueError: RANK expected, but not set\nCmd: ['mpirun', '-np', '2']\n"
OURS = "returnn_dist_compat: rank 0 asked for\n"


def listed(capsys):
    assert main(["jobs", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["jobs"]


@pytest.mark.parametrize(
    "job, state, step",
    [
        ({"files": {"finished": ""}}, "finished; not hooked", "nothing"),
        ({"hooked": True}, "waiting or running; hooked", "nothing"),
        ({"config": None}, "waiting or running; not hooked", "import returnn_dist_compat"),
        ({"files": failure(CURED + "\udcff")}, "we cure: no backend for the CPU; not hooked", "Do not clear the job"),
        ({"files": failure("Weights only load failed")}, "we cure: torch.load refuses", "resume work/i6_core/"),
        ({"files": failure(BY_MPIRUN)}, "we cure: not started by torchrun", "resume"),
        ({"files": failure("RANK expected, but not set")}, "started as a single process", "horovod_num_processes"),
        ({"files": failure(CURED + "Start Job: Job<...>\nout of memory")}, "another error", "read work/"),
        ({"files": failure(CURED + OURS), "hooked": True}, "another error; hooked", "log.run.1"),
        ({"files": {"error.run.1": "", "job.save": "cut off"}}, "another error; not hooked", "has left no log"),
        ({"files": failure("no attribute 'x'\nhas no attribute 'num_iterations'")}, "we cure: torch 2.1", "resume"),
        ({"files": failure("No backend type associated with device type cuda")}, "we cure: mpi", "resume"),
        ({"files": failure("terminate called without an active exception")}, "we cure: Python ended", "resume"),
        ({"files": failure(IN_THE_CONFIG)}, "we cure: numpy values in the config", "resume"),
        ({"files": failure(IN_THE_RATES)}, "we cure: numpy values in the learning-rate file", "resume"),
        ({"files": failure(IN_THE_PLOT, "plot.1")}, "another error: a script of i6_core", "log.plot.1. The file was"),
        ({"files": failure(OURS + IN_THE_CONFIG), "hooked": "format 1"}, "we cure: numpy values in the", "resume"),
        ({"files": failure(OURS + IN_THE_RATES), "hooked": "format 1"}, "another error; hooked", "has not helped"),
    ],
)
def test_the_state_and_the_next_step(make, capsys, job, state, step):
    make(**job)
    assert main(["jobs"]) == 0
    lines = capsys.readouterr().out.splitlines()
    place = lines.index("work/i6_core/returnn/training/ReturnnTrainingJob.a (my/run)")
    assert state in lines[place + 1] and step in lines[place + 2] and lines[-1] == "1 distributed training in work"


def test_every_failed_returnn_job_is_listed_by_cause_with_a_count_first(make, capsys):
    for name in ("ReturnnForwardJobV2.a", "AverageTorchCheckpointsJob.b"):
        make(name, None, files=failure("UnpicklingError: Weights only load failed"))
    make("ReturnnTrainingJob.c", SINGLE, files=failure("MemoryError"))
    make("ReturnnTrainingJob.d", SINGLE)
    make("ReturnnTrainingJob.e", files={"finished": ""})
    make("Other.f", None, files={**failure(CURED), "job.save": "x"}).rename("work/Other.f")
    main(["jobs"])
    heads = [line for line in capsys.readouterr().out.splitlines() if line and not line.startswith((" ", "work/"))]
    assert heads == [
        "3 RETURNN jobs failed or stuck; `returnn-dist-compat resume` can restart 2.",
        "2 jobs: torch.load refuses the checkpoint",
        "1 job: another error",
        "Other distributed trainings:",
        "1 distributed training in work",
    ]


STOPPED = {"log.run.1": CURED, "usage.run.1": "{}"}


@pytest.mark.parametrize(
    "name, files, age, state",
    [
        ("ReturnnTrainingJob.a", {"submit_log.run": submissions(1, 1, 1, 1)}, 3600, "retry_error"),
        ("ReturnnTrainingJob.a", {"submit_log.run": submissions(1, 1, 1)}, 3600, None),
        ("ReturnnTrainingJob.a", {"submit_log.run": submissions(1, 1, 1) + submissions(1, progress=0.5)}, 3600, None),
        ("ReturnnTrainingJob.a", {"submit_log.run": submissions(1, 1, 1, 1)}, 5, None),
        (
            "ReturnnTrainingJob.a",
            {"submit_log.run": submissions(1) * 4, "log.run.1": "Max resources: "},
            5,
            "retry_error",
        ),
        ("TorchOnnxExportJob.a", {}, 3600, "interrupted_not_resumable"),
        ("TorchOnnxExportJob.a", {"finished.run.1": ""}, 3600, None),
        ("MyOwnJob.a", {"submit_log.run": "cut o"}, 3600, "interrupted"),
    ],
    ids="retried, thrice, with progress, running, just ended, no resume, finished task, unknown class".split(", "),
)
def test_a_job_without_an_error_marker_may_be_stuck(make, capsys, name, files, age, state):
    make(name, SINGLE, files={**STOPPED, **files}, age=age)
    assert [job["state"] for job in listed(capsys)] == ([state] if state else [])


def test_a_job_that_was_submitted_again_is_not_stuck(make, capsys):
    job = make(config=SINGLE, files={**STOPPED, "submit_log.run": submissions(1, 1, 1, 1)})
    os.utime(job / "submit_log.run")
    assert listed(capsys) == []


def test_of_several_nodes_the_log_with_the_cause_is_named(make, capsys):
    echo = "RuntimeError: Connection reset by peer\nChildFailedError"
    make(files={"error.run.1": "", "log.run.1.0": echo, "log.run.1.1": CURED})
    (job,) = listed(capsys)
    assert job["log"].endswith("log.run.1.1") and (job["fix"], job["curable"]) == ("backend", True)


def test_other_jobs_are_left_out_and_links_are_followed_once(make, capsys, tmp_path):
    make("SingleTraining.a", "# torch_distributed = {}\ntorch_distributed = None\n")
    make("Training.a.cleared.0001")
    make("Forward.a")
    json_style = make("Training.b", '{\n  "torch_distributed": {}\n}')
    json_style.rename(tmp_path / "elsewhere")
    json_style.symlink_to(tmp_path / "elsewhere")
    (tmp_path / "work/loop").symlink_to(tmp_path / "work")
    main(["jobs", str(tmp_path)])
    output = capsys.readouterr().out
    assert "Training.b" in output and "1 distributed training in" in output


def test_a_cleaned_up_job_is_read_from_its_archive(make, capsys):
    job = make(hooked=True)
    with tarfile.open(job / "finished.tar.gz", "w:gz") as archive:
        archive.add(job / "job.save", "job.save")
    (job / "job.save").unlink()
    main(["jobs"])
    assert "finished; hooked" in capsys.readouterr().out


def test_it_only_reads_and_its_command_keeps_a_path_as_text(make, tmp_path):
    job = make("Training; it's $(touch x)", files=failure(CURED))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    output = passed(run(COMMAND, cwd=tmp_path)).output
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    assert shlex.split(output.split("`")[-2]) == ["returnn-dist-compat", "resume", str(job.relative_to(tmp_path))]


def test_no_huge_or_corrupt_file_stops_it_under_a_cap_on_memory(make, tmp_path):
    job = make(files=failure(""))
    for name in ("log.run.1", "info", "output/returnn.config", "submit_log.run"):
        with open(job / name, "ab") as file:
            file.truncate(8 << 30)  # a hole, which takes no disk
            file.write(CURED.encode())
    (job / "job.save").write_bytes(gzip.compress(bytes(1 << 24)) * 100)
    odd = make("ReturnnTrainingJob.b", files={"error.run.1": "", "finished.tar.gz.part": "x"})
    os.mkfifo(odd / "log.run.1")
    (odd / "log.run.1.0").symlink_to("gone")
    make("ReturnnTrainingJob.c", files={"finished.tar.gz": "no archive"}).joinpath("job.save").unlink()
    output = passed(run(["sh", "-c", 'ulimit -v 300000 && exec "$@"', "sh", *COMMAND], cwd=tmp_path)).output
    assert "we cure: no backend" in output and "has left no log" in output and "3 distributed trainings" in output


def test_it_shows_its_progress_on_a_terminal_alone(make, tmp_path):
    make()
    terminal, child_side = pty.openpty()
    subprocess.run(COMMAND, stdout=subprocess.DEVNULL, stderr=child_side, env=environment(), check=True)
    assert b"1 job read" in os.read(terminal, 1000) and "read" not in passed(run(COMMAND, cwd=tmp_path)).output


def test_a_missing_folder_is_named(make, capsys):
    assert main(["jobs"]) == 2 and "work is no folder" in capsys.readouterr().err
