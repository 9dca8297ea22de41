"""`returnn-dist-compat jobs`, on folders laid out as Sisyphus does. test_sisyphus.py tries it on real ones."""

import gzip
import os
import pickle
import shlex
import tarfile

import pytest
from support import NO_CPU_BACKEND, passed, python, run

from returnn_dist_compat.cli import main

CURED = f"Start Job: Job<...>\nRuntimeError: {NO_CPU_BACKEND}\n"


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def job(name="Job.a", config="torch_distributed = {}\n", hooked=False, files=None):
        folder = tmp_path / "work/i6_core/returnn/training" / name
        (folder / "output/models").mkdir(parents=True)
        root = f"{folder}/dist_compat/0123456789ab" if hooked else "/returnn"
        (folder / "job.save").write_bytes(gzip.compress(pickle.dumps([Trap(), root, "torch_distributed"])))
        for file, text in {"output/returnn.config": config, "info": "ALIAS: my/run\n", **(files or {})}.items():
            if text is not None:
                (folder / file).write_bytes(text.encode(errors="surrogateescape"))
        return folder

    return job


def failure(log):
    return {"error.run.1": "", "log.run.1": log}


@pytest.mark.parametrize(
    "job, state, step",
    [
        ({"files": {"finished": ""}}, "finished; not hooked", "nothing"),
        ({"hooked": True}, "waiting or running; hooked", "nothing"),
        ({"config": None}, "waiting or running; not hooked", "import returnn_dist_compat"),
        ({"files": failure(CURED + "\udcff")}, "we cure: no backend for the CPU; not hooked", "Do not clear the job"),
        ({"files": failure("Weights only load failed")}, "we cure: torch.load refuses", "error.run.1`"),
        (
            {"files": failure("RANK expected, but not set")},
            "not started by torchrun",
            'distributed_launch_cmd="torchrun"',
        ),
        ({"files": failure(CURED + "Start Job: Job<...>\nout of memory")}, "another error", "read work/"),
        (
            {"files": failure(CURED + "returnn_dist_compat: rank 0"), "hooked": True},
            "another error; hooked",
            "log.run.1",
        ),
        ({"files": {"error.run.1": "", "job.save": "cut off"}}, "another error; not hooked", "log.run.1"),
    ],
)
def test_the_state_and_the_next_step(make, capsys, job, state, step):
    make(**job)
    assert main(["jobs"]) == 0
    name, said_state, said_step, total = capsys.readouterr().out.splitlines()
    assert name == "work/i6_core/returnn/training/Job.a (my/run)" and total == "1 distributed training in work"
    assert state in said_state and step in said_step


def test_other_jobs_are_left_out_and_links_are_followed_once(make, capsys, tmp_path):
    make("Single.a", "# torch_distributed = {}\ntorch_distributed = None\n")
    make("Job.a.cleared.0001")
    (make("Forward.a") / "output/models").rmdir()
    json_style = make("Job.b", '{\n  "torch_distributed": {}\n}')
    json_style.rename(tmp_path / "elsewhere")
    json_style.symlink_to(tmp_path / "elsewhere")
    (tmp_path / "work/loop").symlink_to(tmp_path / "work")
    main(["jobs", str(tmp_path)])
    output = capsys.readouterr().out
    assert "Job.b" in output and "1 distributed training in" in output


def test_a_cleaned_up_job_is_read_from_its_archive(make, capsys):
    job = make(hooked=True)
    with tarfile.open(job / "finished.tar.gz", "w:gz") as archive:
        archive.add(job / "job.save", "job.save")
    (job / "job.save").unlink()
    main(["jobs"])
    assert "finished; hooked" in capsys.readouterr().out


def test_it_only_reads_and_its_command_keeps_a_path_as_text(make, tmp_path):
    job = make("Job; it's $(touch x)", files=failure(CURED))
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    output = passed(run(python("-m", "returnn_dist_compat", "jobs"), cwd=tmp_path)).output
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
    assert shlex.split(output.split("`")[-2]) == ["rm", str(job.relative_to(tmp_path) / "error.run.1")]


def test_a_missing_folder_is_named(make, capsys):
    assert main(["jobs"]) == 2 and "work is no folder" in capsys.readouterr().err
