"""What was written against an earlier release keeps working.

Each test also runs on the last release, to show that it asks only for what that one gave.
"""

import json
import subprocess
from pathlib import Path

import pytest
from support import CONFIGS, NEW, ON_THE_PATH, ROOT, environment, passed, ranks, release
from support.releases import FOURTH, earlier_release
from support.training import NO_WORKERS, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


@pytest.fixture(params=[FOURTH, "this release"])
def parent(request, tmp_path):
    return (
        ROOT
        if request.param == "this release"
        else earlier_release(request.param, tmp_path / "old", pytest.skip)
    )


@pytest.mark.parametrize(
    "env", [{}, {"RETURNN_DIST_COMPAT_PREFLIGHT": "off"}], ids=["check on", "check off"]
)
def test_the_functions_and_variables(parent, forked_bare_python, env):
    passed(
        ranks(
            [forked_bare_python, PROGRAMS / "first_release_user.py"],
            {**env, "PYTHONPATH": f"{ON_THE_PATH}:{parent}"},
        )
    )


def test_the_commands_and_their_exit_status(parent, forked_bare_python, tmp_path):
    def command(*arguments):
        env = environment({"PYTHONPATH": f"{parent}:{release(NEW)}"})
        done = subprocess.run(
            [forked_bare_python, "-m", "returnn_dist_compat", *arguments],
            env=env,
            cwd=tmp_path,
            capture_output=True,
        )
        return done.returncode, done.stdout.decode()

    assert command("--version")[1].count(".") == 2
    assert command("jobs")[0] == 2
    status, output = command("jobs", ".")
    assert (status, output.splitlines()[-1]) == (0, "0 distributed trainings in .")
    # The config needs the package, which is not on at start-up here.
    status, output = command("doctor", CONFIGS / "nccl.config", "--json")
    report = json.loads(output)
    assert (status, report["ok"], set(report) - {"not_tried"}) == (1, False, {"ok", "findings"})
    assert {tuple(finding) for finding in report["findings"]} == {
        ("check", "status", "text", "fix")
    }
    assert all(
        (finding["fix"] is None) == (finding["status"] == "ok") for finding in report["findings"]
    )
    statuses = {finding["check"]: finding["status"] for finding in report["findings"]}
    assert (
        list(statuses) == "python torch RETURNN hook address config stock hooked collective".split()
    )
    assert (statuses["hook"], statuses["stock"], statuses["collective"]) == ("fail", "warn", "ok")


@pytest.mark.parametrize("with_script", [False, True])
def test_launch_py(parent, forked_bare_python, tmp_path, with_script):
    script = [release(NEW) / "rnn.py"] if with_script else []
    config = write_config(tmp_path / "job", "nccl", NO_WORKERS)
    command = [
        forked_bare_python,
        parent / "returnn_dist_compat/launch.py",
        *script,
        config,
        "++num_epochs",
        "1",
    ]
    passed(ranks(command, returnn=NEW, cwd=config.parent, size=1))
    assert (config.parent / "models/epoch.001.pt").exists()
