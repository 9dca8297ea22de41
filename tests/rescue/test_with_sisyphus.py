"""`jobs` against the states of the real Sisyphus, and `resume` under a real Slurm's queue."""

import collections
import json
import shutil
import time
from pathlib import Path

import pytest
from support import NEW, ROOT, passed, run, torch_version
from support.managers import IN_SETTINGS
from support.sisyphus import SISYPHUS, Setup

from returnn_dist_compat.rescue import job_folder

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.sisyphus
ACTIVE = dict.fromkeys(["waiting", "runnable", "queue", "running"], "waiting or running")


def test_a_jobs_state_is_that_of_sisyphus_or_else_unknown(tmp_path, bare_python):
    (tmp_path / "recipe").mkdir()
    shutil.copy(PROGRAMS / "arrays.py", tmp_path / "recipe")
    command = [bare_python, PROGRAMS / "random_states.py"]
    output = passed(run(command, {"PYTHONPATH": SISYPHUS}, cwd=tmp_path)).output
    agreed = collections.Counter()
    for job, theirs in json.loads(output.partition("STATES")[2]).items():
        ours = job_folder.examine(tmp_path / job).state.value
        assert ours in (ACTIVE.get(theirs, theirs), "unknown"), job
        agreed[ours] += 1
    assert len(agreed) == 8  # each state but "interrupted", as the recipe tells which tasks resume
    assert agreed["unknown"] < 500


def wait_until(is_true):
    deadline = time.monotonic() + 120
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.mark.torch
@pytest.mark.cluster
@pytest.mark.skipif(torch_version() < (2, 6), reason="this torch loads any file")
def test_an_array_whose_tasks_are_failed_running_and_queued_ends_right(
    tmp_path, bare_python, slurm
):
    setup = Setup(tmp_path / "setup", bare_python, NEW, slurm)
    shutil.copy(PROGRAMS / "arrays.py", setup.folder / "recipe")
    checkpoint = str(ROOT / "tests/data/torch-2.5.1-numpy-1/models/epoch.001.pt")
    (setup.folder / "config/__init__.py").write_text(
        "import arrays\nfrom sisyphus import tk\nmain = int\n"
        f"for part in arrays.Scores({checkpoint!r}).parts: tk.register_output(part.path, part)"
    )
    setup.sis("m", "-r", until=lambda _: any(setup.folder.glob("work/*/*/usage.run.2")))
    (job,) = setup.jobs()
    assert (job / "error.run.1").exists()
    assert sorted(slurm.run(["squeue", "-hro", "%K=%t"]).output.split()) == ["2=R", "3=PD"]

    setup.add_settings(IN_SETTINGS)
    assert "queued or running: run.2, run.3" in passed(setup.command("resume")).output
    (setup.folder / "go").touch()
    wait_until(lambda: not slurm.run(["squeue", "-h"]).output)
    assert "1 job runnable again" in passed(setup.command("resume")).output
    setup.sis("m", "-r")
    assert [(setup.folder / f"output/part.{it}").read_text() for it in (1, 2, 3)] == ["2"] * 3
