"""Python and torch 2.6.0 for Windows, under wine. That build has neither NCCL nor libuv."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ALL, ROOT, STOCK, failed, passed

PROGRAMS = Path(__file__).with_name("programs")
# torch's error leaves the heap corrupt, so wine may stop the process before that is printed.
NO_LIBUV = re.compile("without libuv|Unhandled page fault")
pytestmark = pytest.mark.platform


@pytest.fixture(scope="module")
def windows(software, hosts, tmp_path_factory):
    """Runs that Python, with the package installed."""
    folder = software("windows", "Debian's wine, and micromamba")
    shutil.which("wine") or pytest.skip("needs Debian's wine")
    install = [
        "-m",
        "pip",
        "install",
        "--quiet",
        "--upgrade",
        "--no-index",
        "--find-links",
        ROOT / ".cache/wheels",
    ]
    source = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "returnn_dist_compat", source / "returnn_dist_compat")
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, *install, "--target", folder / "Lib/site-packages", source], check=True
    )
    wine = {"WINEPREFIX": tmp_path_factory.mktemp("wine"), "WINEDEBUG": "-all", "PYTHONPATH": None}
    wine.update(WINEDLLOVERRIDES="ucrtbase=n,b", KMP_AFFINITY="disabled")

    def python(*arguments, env):
        # Wine cannot use our files.
        through_pipes = [
            "bash",
            "-o",
            "pipefail",
            "-c",
            ': | "$@" 2>&1 | cat',
            "bash",
        ]
        command, has_crashed = (
            [*through_pipes, "wine", folder / "python.exe", *arguments],
            NO_LIBUV.search,
        )
        result = hosts.run(
            command, {**wine, **env}, timeout=600, until=lambda outputs: has_crashed(outputs[0])
        )
        hosts.run(["wineserver", "-k"], wine)  # of our prefix, with what has crashed
        if result.code is None and has_crashed(result.output):  # wine waits for its debugger
            return result._replace(code=1)
        return result

    return python


@pytest.mark.parametrize(
    "program, error, result",
    [
        ("two_ranks.py", NO_LIBUV, "MEAN 1.5"),
        ("lightning_on_nccl.py", "have NCCL built in", "WEIGHT 2.0"),
    ],
)
def test_a_program_that_asks_for_nccl_runs_with_no_other_setting(windows, program, error, result):
    failed(windows(PROGRAMS / program, env=STOCK), error)
    assert passed(windows(PROGRAMS / program, env=ALL)).output.count(result) == 2


def test_the_users_own_choice_of_libuv_wins(windows):
    failed(windows(PROGRAMS / "two_ranks.py", env={**ALL, "USE_LIBUV": 1}), NO_LIBUV)
    passed(windows(PROGRAMS / "two_ranks.py", env={**ALL, "USE_LIBUV": 0}))


def test_the_doctor(windows):
    output = passed(windows("-m", "returnn_dist_compat", "doctor", "--json", env=ALL)).output
    findings = {
        finding["check"]: finding for finding in json.loads(output[output.index("{") :])["findings"]
    }
    assert [findings[name]["status"] for name in ("torch", "hook", "RETURNN")] == [
        "ok",
        "ok",
        "warn",
    ]
    assert findings["collective"]["text"] == "2 ranks summed on the CPU over gloo"
