"""`returnn-dist-compat jobs`, on folders laid out as Sisyphus does.

sisyphus/ tries it on real ones.
"""

import gzip
import json
import os
import pty
import shlex
import subprocess
import tarfile
from types import SimpleNamespace

import pytest
from support import NO_CPU_BACKEND, environment, new_python, passed, run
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

from returnn_dist_compat.cli import main

COMMAND = new_python("-m", "returnn_dist_compat", "jobs")
NO_NP = "NameError: name 'np' is not defined"
IN_THE_CONFIG = traceback(
    f"    np.float64(0.1)\n{NO_NP}",
    "/r/rnn.py <module>",
    "/r/returnn/util/basic.py custom_exec",
    "/job/output/returnn.config <module>",
)
IN_THE_RATES = traceback(
    NO_NP, "/r/rnn.py <module>", "/r/returnn/learning_rate_control.py load", "<string> <module>"
)
IN_THE_PLOT = traceback(
    NO_NP, "/s/sisyphus/task.py run", "/i6_core/returnn/training.py plot", "<string> <module>"
)
NO_RANK = traceback("ValueError: environment variable RANK expected, but not set")
GPU_FAULT = START + traceback("RuntimeError: CUDA error: unknown error")
TIME_LIMIT = (
    START + "slurmstepd: error: *** JOB 7 ON cn-07 CANCELLED AT 2026-01-01T10:00:00 DUE TO "
    "TIME LIMIT ***\n"
)
OURS = "returnn_dist_compat: rank 0 asked for\n"
BANNER = "returnn_dist_compat: is on in this worker [returnn_dist_compat:worker 0.3.0 hooked]\n"


def listed(capsys):
    assert main(["jobs", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["jobs"]


@pytest.mark.parametrize(
    "job, state, step",
    [
        ({"files": {"finished": ""}}, "finished; not hooked", "nothing"),
        ({"hooked": True}, "waiting or running; hooked", "nothing"),
        ({"config": None}, "waiting or running; not hooked", "import returnn_dist_compat"),
        (
            {"files": failure(CURED + "\udcff")},
            "we cure: no backend for the CPU; not hooked",
            "Do not clear the job",
        ),
        ({"files": failure(RATE_REFUSED)}, "we cure: torch.load refuses", "resume work/i6_core/"),
        (
            {"files": failure(RATE_REFUSED.replace("numpy.core", "mine"))},
            "another error: a checkpoint",
            "TORCH_FORCE",
        ),
        (
            {"files": failure(NO_RANK + "Cmd: ['mpirun', '-np', '2']")},
            "we cure: not started by torchrun",
            "resume",
        ),
        ({"files": failure(NO_RANK)}, "lacks torchrun's variables", "horovod_num_processes"),
        (
            {"files": failure(CURED + "Start Job: Job<...>\nout of memory")},
            "another error",
            "read work/",
        ),
        (
            {"files": failure(CURED + OURS), "hooked": "format 2"},
            "another error: no backend",
            "has not helped",
        ),
        (
            {"files": failure(BANNER + CURED), "hooked": True},
            "another error: no backend",
            "has not helped",
        ),
        (
            {"files": failure(CURED), "hooked": True},
            "we cure: no backend for the CPU; hooked",
            "resume",
        ),
        (
            {"files": {"error.run.1": "", "job.save": "cut off"}},
            "another error; not hooked",
            "has left no log",
        ),
        (
            {"files": failure(traceback("E: has no attribute 'num_iterations'"))},
            "we cure: torch 2.1",
            "resume",
        ),
        (
            {"files": failure("terminate called without an active exception")},
            "another error: a process",
            "complete",
        ),
        ({"files": failure(IN_THE_CONFIG)}, "we cure: numpy values in the config", "resume"),
        (
            {"files": failure(IN_THE_RATES)},
            "we cure: numpy values in the learning-rate file",
            "resume",
        ),
        (
            {"files": failure(IN_THE_PLOT, "plot.1")},
            "failed with another error; not hooked",
            "log.plot.1. We do not know",
        ),
        (
            {"files": failure(OURS + IN_THE_CONFIG), "hooked": "format 1"},
            "we cure: numpy values in the",
            "resume",
        ),
        (
            {"files": failure(OURS + IN_THE_RATES), "hooked": "format 1"},
            "another error: numpy",
            "has not helped",
        ),
        (
            {"files": failure(OURS + IN_A_RECIPE), "hooked": "format 2"},
            "we cure: torch.load refuses numpy",
            "resume",
        ),
        (
            {"files": failure(GPU_FAULT)},
            "a passing fault: the GPU has failed, on cn-07",
            "--transient",
        ),
    ],
)
def test_the_state_and_the_next_step(make, capsys, job, state, step):
    make(**job)
    assert main(["jobs"]) == 0
    lines = capsys.readouterr().out.splitlines()
    place = lines.index("work/i6_core/returnn/training/ReturnnTrainingJob.a (my/run)")
    assert state in lines[place + 1]
    assert step in lines[place + 2]
    assert lines[-1] == "1 distributed training in work"


def test_every_failed_returnn_job_is_listed_by_cause_with_a_count_first(make, capsys):
    for name in ("ReturnnForwardJobV2.a", "AverageTorchCheckpointsJob.b"):
        make(name, None, files=failure(RATE_REFUSED))
    make("ReturnnTrainingJob.c", SINGLE, files=failure("MemoryError"))
    make("ReturnnTrainingJob.d", SINGLE)
    make("ReturnnTrainingJob.e", files={"finished": ""})
    make("Other.f", None, files={**failure("KeyError: 1"), "job.save": "x"}).rename("work/Other.f")
    main(["jobs"])
    heads = [
        line
        for line in capsys.readouterr().out.splitlines()
        if line and not line.startswith((" ", "work/"))
    ]
    assert heads == [
        "Looked at 6 jobs: 4 jobs failed or stuck; `returnn-dist-compat resume` can restart 2.",
        "2 jobs: torch.load refuses the checkpoint",
        "1 job: another error",
        "1 job with no RETURNN, and no error that we know:",
        "Other distributed trainings:",
        "1 distributed training in work",
    ]


@pytest.mark.parametrize(
    "attributes, log, step",
    [
        (
            {"returnn_root": None},
            IN_A_RECIPE,
            "only if you import returnn_dist_compat in settings.py",
        ),
        ({"returnn_root": None}, RATE_REFUSED, "We find no `returnn_root`"),
        ({"returnn_root": None}, RATE_REFUSED, "Install the package for the job's Python"),
        (
            {"returnn_root": None},
            traceback("RuntimeError: " + NO_CPU_BACKEND, "/a.py f"),
            "RETURNN_DIST_COMPAT=all",
        ),
        ({"returnn_dist_compat": False}, CURED, "switched off for this job"),
        (
            {"_sis_environment": SimpleNamespace(set_vars={"RETURNN_DIST_COMPAT": "OFF"})},
            CURED,
            "switched off for",
        ),
        (
            {"_sis_environment": SimpleNamespace(set_vars={"RETURNN_DIST_COMPAT_SKIP": "Backend"})},
            CURED,
            "switched off",
        ),
    ],
)
def test_a_job_that_the_import_will_not_reach_is_not_called_curable(
    make, capsys, tmp_path, attributes, log, step
):
    job = make("returnn", None, files=failure(log))
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, **attributes))
    (entry,) = listed(capsys)
    assert not entry["curable"]
    assert step in entry["next"]


@pytest.mark.parametrize(
    "command, is_reached",
    [
        ("['/opt/python3', '/returnn/rnn.py', 'a.config']", True),
        ("""['/opt/image.sh', <Path /returnn/tools/a.py>, "it's"]""", True),
        ("set -ueo pipefail && python3 /returnn/rnn.py", True),
        ("['./rnn.sh']", True),
        ("['/opt/python3', '-m', 'returnn', 'a.config']", False),
        ("['/opt/python3', '/another/rnn.py']", False),
        ("['/setup/train.sh']", False),
        (None, False),
    ],
)
def test_a_cure_is_promised_only_for_a_command_that_the_import_redirects(
    make, capsys, tmp_path, command, is_reached
):
    log = (
        f"{CURED}[2026] ERROR: Cmd: {command}\n"
        if command
        else CURED.replace("/rnn.py", "/mine.py")
    )
    job = make(files=failure(log))
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, python_exe="/opt/image.sh"))
    (job / "work").mkdir()
    (job / "work/rnn.sh").write_text("#!/bin/bash\npython3 /returnn/rnn.py")
    (job / "work/rnn.sh").chmod(0o755)
    (entry,) = listed(capsys)
    assert entry["curable"] == is_reached
    assert ("Install the package for the job's Python" in entry["next"]) != is_reached


@pytest.mark.parametrize(
    "line, is_reached", [("import returnn_dist_compat", True), ("# returnn_dist_compat", False)]
)
def test_the_import_in_settings_reaches_a_job_without_a_root(
    make, capsys, tmp_path, line, is_reached
):
    job = make("Own.a", None, files=failure(IN_A_RECIPE))
    (job / "job.save").write_bytes(saved_job(tmp_path, job, False, returnn_root=None))
    (tmp_path / "settings.py").write_text(line)
    assert [entry["curable"] for entry in listed(capsys)] == [is_reached]


def test_a_training_that_needs_more_than_three_time_limits_is_marked_as_transient(make, capsys):
    make(files={"log.run.1": TIME_LIMIT, "usage.run.1": "{}", "submit_log.run": submissions(1) * 4})
    (job,) = listed(capsys)
    assert (job["state"], job["transient"], job["curable"], job["node"]) == (
        "retry_error",
        True,
        False,
        "cn-07",
    )


ENDED = {"log.run.1": CURED + "Max resources: ", "usage.run.1": "{}"}
SILENT = {"log.run.1": CURED, "usage.run.1": "{'host': 'another', 'pid': 1}"}
REQUEUED = {**SILENT, "log.run.1": TIME_LIMIT.replace("TIME LIMIT", "JOB REQUEUE")}


@pytest.mark.parametrize(
    "name, files, age, state",
    [
        ("Resumes.a", {**ENDED, "submit_log.run": submissions(1) * 4}, 3600, "retry_error"),
        (
            "Resumes.a",
            {**ENDED, "submit_log.run": submissions(1) * 3},
            3600,
            "interrupted_resumable",
        ),
        (
            "Resumes.a",
            {**ENDED, "submit_log.run": submissions(1) * 3 + submissions(1, progress=0.5)},
            3600,
            "interrupted_resumable",
        ),
        ("Resumes.a", {**ENDED, "submit_log.run": submissions(1) * 4}, 5, "unknown"),
        ("Resumes.a", SILENT, 5, None),
        ("Resumes.a", SILENT, 3600, "unknown"),
        ("Resumes.a", REQUEUED, 3600, "unknown"),
        ("Resumes.a", {**ENDED, "hold": ""}, 3600, "hold"),
        ("ReturnnRasrDumpHDFJob.a", ENDED, 3600, "interrupted_not_resumable"),
        ("ReturnnRasrDumpHDFJob.a", {**ENDED, "finished.run.1": ""}, 3600, None),
        ("ReturnnTrainingJobOfMine.a", {**ENDED, "submit_log.run": "cut o"}, 3600, "interrupted"),
    ],
)
def test_a_job_without_an_error_marker_has_a_state_only_on_evidence(
    make, capsys, name, files, age, state
):
    make(name, SINGLE, files=files, age=age)
    assert [job["state"] for job in listed(capsys)] == ([state] if state else [])


def test_a_job_that_may_have_been_submitted_again_is_not_called_stuck(make, capsys):
    job = make(config=SINGLE, files={**ENDED, "submit_log.run": submissions(1) * 4})
    os.utime(job / "submit_log.run")
    main(["jobs"])
    output = capsys.readouterr().out
    assert "none is known to have failed. For 1 job, we cannot tell." in output
    assert "`touch error.run.1`" in output
    assert "Its log ends with: no backend for the CPU." in output


def test_of_several_nodes_the_log_with_the_cause_is_named(make, capsys):
    echo = "RuntimeError: Connection reset by peer\nChildFailedError"
    make(files={"error.run.1": "", "log.run.1.0": echo, "log.run.1.1": CURED})
    (job,) = listed(capsys)
    assert job["log"].endswith("log.run.1.1")
    assert (job["fix"], job["curable"]) == ("backend", True)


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
    assert "Training.b" in output
    assert "1 distributed training in" in output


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
    assert shlex.split(output.split("`")[-2]) == [
        "returnn-dist-compat",
        "resume",
        str(job.relative_to(tmp_path)),
    ]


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
    make("ReturnnTrainingJob.c", files={"finished.tar.gz": "no archive"}).joinpath(
        "job.save"
    ).unlink()
    # Neither the first job's config nor its job.save can be read, so it is not known to be
    # distributed.
    output = passed(
        run(["sh", "-c", 'ulimit -v 300000 && exec "$@"', "sh", *COMMAND], cwd=tmp_path)
    ).output
    assert "1 job: no backend" in output
    assert "not know its cause" in output
    assert "2 distributed trainings" in output
    assert "can restart 0" in output
    assert "We find no `returnn_root`" in output
    (job / "info").write_text("PARAMETER: returnn_root: /returnn\n")
    assert "can restart 1" in passed(run(COMMAND, cwd=tmp_path)).output


def test_it_shows_its_progress_on_a_terminal_alone(make, tmp_path):
    make()
    terminal, child_side = pty.openpty()
    subprocess.run(
        COMMAND, stdout=subprocess.DEVNULL, stderr=child_side, env=environment(), check=True
    )
    assert b"1 job read" in os.read(terminal, 1000)
    assert "read" not in passed(run(COMMAND, cwd=tmp_path)).output


def test_a_missing_folder_is_named(make, capsys):
    assert main(["jobs"]) == 2
    assert "work is no folder" in capsys.readouterr().err


def test_with_nothing_failed_it_says_how_many_jobs_it_has_looked_at(make, capsys):
    for name in ("Other.a", "Other.b"):
        make(name, None, files={"finished": ""})
    main(["jobs"])
    assert capsys.readouterr().out.startswith("Looked at 2 jobs: none has failed.\n")


def test_a_killed_training_that_can_resume_is_listed_and_left_to_the_manager(make, capsys):
    make(config=SINGLE, hooked=True, files={"log.run.1": TIME_LIMIT})
    main(["jobs"])
    output = capsys.readouterr().out
    assert "interrupted, and can resume" in output
    assert "It submits the job again" in output


@pytest.mark.parametrize("place", ["settings.py", "config/mine/a.py", "config.py", "recipe/a.py"])
def test_it_names_only_the_steps_that_are_left(make, capsys, tmp_path, place):
    def step():
        (job,) = json.loads(passed(run([*COMMAND, "--json"], cwd=tmp_path)).output)["jobs"]
        return job["next"]

    make(files=failure(CURED))
    (tmp_path / "settings.py").touch()
    assert step().startswith("import returnn_dist_compat in settings.py")
    (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / place).write_text("import os, returnn_dist_compat")
    assert step().startswith("run `returnn-dist-compat resume")
    assert (
        "Next: restart the manager." in passed(run([*COMMAND[:-1], "resume"], cwd=tmp_path)).output
    )
    assert step() == "restart the manager"
