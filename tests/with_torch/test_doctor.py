"""`returnn-dist-compat doctor`, as a user runs it."""

import json
import shutil
import subprocess
import sys
import venv

import psutil
import pytest
from support import CONFIGS, NEW, NO_CPU_BACKEND, OLD, PACKAGE, STOCK, environment, failed, passed, python, run
from support.training import write_config

DOCTOR = ["-m", "returnn_dist_compat", "doctor"]


def examine(*arguments, env=None, returnn=NEW, interpreter=sys.executable, cwd=None):
    """The findings by name. Checks what holds for every run."""
    command = [interpreter, *DOCTOR, "--json", *map(str, arguments)]
    result = subprocess.run(command, env=environment(env, returnn), cwd=cwd, capture_output=True, text=True)
    report = json.loads(result.stdout)
    statuses = [finding["status"] for finding in report["findings"]]
    assert "Traceback" not in result.stdout + result.stderr
    assert result.returncode == (not report["ok"]) == ("fail" in statuses)
    assert all(finding["fix"] for finding in report["findings"] if finding["status"] != "ok")
    return {it["check"]: f"{it['status']}: {it['text']} {it['fix']}" for it in report["findings"]}


@pytest.fixture
def linked(tmp_path):
    """A working directory from which the package can be run without being installed."""
    shutil.copytree(PACKAGE, tmp_path / "here/returnn_dist_compat")
    return tmp_path / "here"


def test_one_screen_says_what_stock_does_and_what_we_do():
    output = passed(run(python(*DOCTOR, CONFIGS / "nccl.config"), returnn=NEW)).output
    text = " ".join(output.split())
    assert len(output.splitlines()) <= 24 and text.endswith("The job would start.")
    for part in (
        "GPUs: 0; backends: gloo",
        f"RETURNN {NEW}",
        "is on at start-up, through /",
        "gloo takes ",
        "asks for torch_distributed = {'backend': 'nccl'}",
        "RETURNN gives torch the backend 'nccl', and fails",
        "RETURNN starts with 'gloo'",
        "2 ranks summed on the CPU over gloo",
    ):
        assert part in text


def test_it_finds_the_original_error_and_a_returnn_that_needs_a_gpu(tmp_path):
    config = write_config(tmp_path, "nccl", "import stand_in; stand_in.install(); print('configs print')")
    findings = examine(config, returnn=OLD)
    assert NO_CPU_BACKEND in findings["stock"]
    assert findings["hooked"].startswith("fail") and "unexpected device 'cpu'" in findings["hooked"]
    # The engine of this RETURNN forks a manager process, which must not outlive the doctor.
    assert not [it.pid for it in psutil.process_iter(["cmdline"]) if str(config) in (it.info["cmdline"] or ())]


def test_a_job_that_needs_the_hook_fails_where_it_is_not_on(bare_python, linked):
    findings = examine(CONFIGS / "nccl.config", interpreter=bare_python, cwd=linked)
    assert findings["hook"].startswith("fail: is not on at start-up") and findings["hooked"].startswith("ok")


def test_switched_off_the_job_is_judged_as_stock():
    findings = examine(CONFIGS / "nccl.config", env=STOCK)
    assert "switched off" in findings["hook"] and findings["hooked"].startswith("fail")


@pytest.mark.parametrize(
    "extra, check, text",
    [
        ("1 / 0", "config", "ZeroDivisionError"),
        ("def broken(:", "config", "SyntaxError"),
        ("import os; os._exit(7)", "config", "exit status 7"),
        ("backend = 'nccl'", "config", 'Write backend = "torch"'),
        ("torch_distributed = {'backend': 'gpu:nccl'}", "hooked", 'GPUs are called "cuda"'),
        ("import os; os.environ['GLOO_SOCKET_IFNAME'] = 'nowhere'", "address", "no interface 'nowhere'; it has lo"),
    ],
)
def test_a_broken_config_gets_a_plain_message(tmp_path, extra, check, text):
    finding = examine(write_config(tmp_path, extra=extra))[check]
    assert finding.startswith("fail") and text in finding


def test_what_is_missing_is_named(tmp_path, linked):
    venv.create(tmp_path / "empty", symlinks=True)
    findings = examine("gone.config", returnn=None, interpreter=tmp_path / "empty/bin/python", cwd=linked)
    assert "No module named 'torch'" in findings["torch"] and "No module named 'returnn'" in findings["RETURNN"]
    assert "'gone.config' is no file" in findings["config"]


def test_under_torchrun_it_checks_the_real_allocation(cluster):
    cluster.resolve("127.0.1.1", "127.0.1.1")
    first, second = passed(cluster.torchrun(*DOCTOR, returnn=NEW))
    assert "2 ranks summed on the CPU" in first.output and "job would" not in second.output
    failed(cluster.ranks(python(*DOCTOR), STOCK, NEW), "needs the hook to reach the other hosts")


def test_under_torchrun_a_fault_on_another_host_fails_rank_0_too(cluster, tmp_path):
    config = write_config(tmp_path, extra="import socket; assert socket.gethostname() != 'beta', 'no corpus here'")
    first, second = failed(cluster.ranks(python(*DOCTOR, config), returnn=NEW))
    assert "1 other ranks found a fault" in first.output and "rank 1 on beta" in second.output
    assert "no corpus here" in second.output
