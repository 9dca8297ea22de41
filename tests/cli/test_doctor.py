"""`returnn-dist-compat doctor`, as a user runs it."""

import gzip
import json
import os
import pickle
import shutil
import signal
import subprocess
import time
import types
import venv

import psutil
import pytest
from support import (
    CONFIGS,
    NEW,
    NO_CPU_BACKEND,
    OLD,
    PACKAGE,
    ROOT,
    STOCK,
    TESTS,
    checkout_of,
    environment,
    failed,
    new_python,
    passed,
    python,
    release,
    run,
    torch_version,
)
from support.training import checkout, rnn, write_config

from returnn_dist_compat.cli.doctor import checks, target
from returnn_dist_compat.sisyphus import package_copy, saved_job

pytestmark = pytest.mark.torch
DOCTOR = ["-m", "returnn_dist_compat", "doctor"]
MINI_MODEL = TESTS / "sisyphus/programs/pipeline/mini_model.py"
MINI_TRAINING = "#!rnn.py\ndevice, model, num_epochs = 'cpu', 'epoch', 2\n"
OLD_JOB = ROOT / "tests/data/torch-2.5.1-numpy-1"
strict = pytest.mark.skipif(torch_version() < (2, 6), reason="this torch loads any file")


def examine(*arguments, env=None, returnn=NEW, interpreter=None, cwd=None):
    """The findings by name. Checks what holds for every run."""
    command = [interpreter or python("-V")[0], *DOCTOR, "--json", *map(str, arguments)]
    result = subprocess.run(
        command, env=environment(env, returnn), cwd=cwd, capture_output=True, text=True
    )
    report = json.loads(result.stdout)
    statuses = [finding["status"] for finding in report["findings"]]
    assert "Traceback" not in result.stdout + result.stderr
    assert result.returncode == (not report["ok"]) == ("fail" in statuses)
    assert all(finding["fix"] for finding in report["findings"] if finding["status"] != "ok")
    # A wheel has no docs/.
    assert not any("docs/" in (finding["fix"] or "") for finding in report["findings"])
    # Of several findings with one name, the first.
    return {
        it["check"]: f"{it['status']}: {it['text']} {it['fix']}"
        for it in reversed(report["findings"])
    }


@pytest.fixture
def linked(tmp_path):
    """A working directory from which the package can be run without being installed."""
    shutil.copytree(PACKAGE, tmp_path / "here/returnn_dist_compat")
    return tmp_path / "here"


def test_one_screen_says_what_stock_does_and_what_we_do():
    output = passed(run(python(*DOCTOR, CONFIGS / "nccl.config"), returnn=NEW)).output
    text = " ".join(output.split())
    assert len(output.splitlines()) <= 24
    assert "The job would start. Not tried: reading the data," in text
    for part in (
        "GPUs: 0; backends: gloo",
        f"RETURNN {NEW}",
        "is installed for this Python, and on at start-up",
        "gloo takes ",
        "asks for torch_distributed = {'backend': 'nccl'}",
        "RETURNN gives torch the backend 'nccl', and fails",
        "RETURNN starts with 'gloo'",
        "2 ranks summed on the CPU over gloo",
    ):
        assert part in text


def test_it_finds_the_original_error_and_a_returnn_that_needs_a_gpu(tmp_path):
    config = write_config(
        tmp_path, "nccl", "import stand_in; stand_in.install(); print('configs print')"
    )
    findings = examine(config, returnn=OLD)
    assert NO_CPU_BACKEND in findings["stock"]
    assert findings["hooked"].startswith("fail")
    assert "unexpected device 'cpu'" in findings["hooked"]
    # The engine of this RETURNN forks a manager process, which must not outlive the doctor.
    assert not [
        it.pid
        for it in psutil.process_iter(["cmdline"])
        if str(config) in (it.info["cmdline"] or ())
    ]


def test_a_job_that_needs_the_hook_fails_where_it_is_not_on(forked_bare_python, linked):
    findings = examine(CONFIGS / "nccl.config", interpreter=forked_bare_python, cwd=linked)
    assert findings["hook"].startswith("fail: is not on at start-up")
    assert "RETURNN starts with 'gloo'" in findings["hooked"]


def test_switched_off_the_job_is_judged_as_stock():
    findings = examine(CONFIGS / "nccl.config", env=STOCK)
    assert "switched off" in findings["hook"]
    assert findings["hooked"].startswith("fail")


@pytest.mark.parametrize(
    "extra, check, text",
    [
        ("1 / 0", "config", "ZeroDivisionError"),
        ("def broken(:", "config", "SyntaxError"),
        ("import os; os._exit(7)", "config", "exit status 7"),
        ("backend = 'nccl'", "config", 'Write backend = "torch"'),
        ("torch_distributed = {'backend': 'gpu:nccl'}", "hooked", 'GPUs are called "cuda"'),
        (
            "import os; os.environ['GLOO_SOCKET_IFNAME'] = 'nowhere'",
            "address",
            "no interface 'nowhere'; it has lo",
        ),
    ],
)
def test_a_broken_config_gets_a_plain_message(tmp_path, extra, check, text):
    finding = examine(write_config(tmp_path, extra=extra))[check]
    assert finding.startswith("fail")
    assert text in finding


def test_what_is_missing_is_named(tmp_path, linked):
    venv.create(tmp_path / "empty", symlinks=True)
    findings = examine(
        "gone.config", returnn=None, interpreter=tmp_path / "empty/bin/python", cwd=linked
    )
    assert "No module named 'torch'" in findings["torch"]
    assert "No module named 'returnn'" in findings["RETURNN"]
    assert "'gone.config' is no file" in findings["config"]


@strict
def test_it_opens_what_a_resumed_training_would_load_and_names_a_file_that_is_cut_off(tmp_path):
    job = shutil.copytree(OLD_JOB, tmp_path / "job")
    findings = examine("returnn.config", returnn=OLD, cwd=job)
    assert findings["files"].startswith(
        "ok: stock refuses models/epoch.001.pt, models/epoch.001.opt.pt; with the package"
    )
    os.truncate(job / "models/epoch.001.opt.pt", 1000)
    finding = examine("returnn.config", returnn=OLD, cwd=job)["files"]
    assert finding.startswith("fail")
    assert "models/epoch.001.opt.pt: the file is damaged" in finding


@strict
@pytest.mark.parametrize(
    "extra",
    [
        "task, load = 'forward', checkpoint",
        "import_model_train_epoch1 = checkpoint",
        "preload_from_files = {'a': {'filename': checkpoint, 'init_for_train': True}, 'b': "
        "{'filename': 'unused'}}",
    ],
    ids=["recognition", "import", "preload"],
)
def test_a_job_that_would_die_on_its_checkpoint_is_not_said_to_start(
    tmp_path, forked_bare_python, linked, extra
):
    checkpoint = OLD_JOB / "models/epoch.001.pt"
    config = write_config(
        tmp_path, extra=f"torch_distributed, checkpoint = None, {str(checkpoint)!r}\n{extra}"
    )
    findings = examine(config, returnn=OLD, interpreter=forked_bare_python, cwd=linked)
    assert findings["hook"].startswith("fail")
    assert findings["files"].startswith(f"ok: stock refuses {checkpoint};")


@strict
@pytest.mark.parametrize(
    "hook",
    [
        "fail: is not on for this",
        "warn: the setup imports the package, so the manager hooks this job when it submits it. "
        "Next: restart the manager.",
        "ok: the job starts through",
        "fail: the job would run as on",
    ],
    ids=["no import", "before the restart", "hooked", "damaged"],
)
def test_a_job_is_checked_with_its_own_python_returnn_and_hook_and_not_written_to(
    tmp_path, forked_bare_python, hook
):
    root, job = checkout(tmp_path / "a checkout", release(OLD)), tmp_path / "work/Training.a"
    shutil.copytree(OLD_JOB, job / "work")
    (job / "output").mkdir()
    (job / "output/returnn.config").write_text(
        (OLD_JOB / "returnn.config").read_text()
        + "open('written', 'w').close(); open('notes', 'w').close()"
    )
    (job / "info").write_text(
        f"PARAMETER: returnn_python_exe: {forked_bare_python}\nPARAMETER: returnn_root: {root}\n"
    )
    saved = types.SimpleNamespace(returnn_root=str(root))
    (job / "work/notes").write_text("mine")
    (job / "job.save").write_bytes(gzip.compress(pickle.dumps(saved)))
    if hook.startswith("warn"):  # the import is there, and the manager has yet to be restarted
        (tmp_path / "settings.py").write_text("import returnn_dist_compat")
    elif "is not on" not in hook:
        package = package_copy.prepare(str(job.parent))
        saved_job.set_entry(job / "job.save", saved_job.Entry(job.name, package, {}))
    if "would run as" in hook:  # a purge has taken a file of the job's copy
        os.remove(f"{package}/backend/mapping.py")
    before = {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")}

    findings = examine(job, returnn=None)
    assert str(forked_bare_python) in findings["python"]
    assert str(root) in findings["RETURNN"]
    assert "stock refuses" in findings["files"]
    assert findings["hook"].startswith(f"{hook} {package}" if hook.startswith("ok") else hook)
    assert {path: path.lstat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_a_mini_returnn_config_that_trains_would_start(tmp_path):
    mini = checkout_of("MINI_RETURNN_ROOT") or pytest.skip(
        "needs MINI_RETURNN_ROOT, a checkout of MiniReturnn"
    )
    (tmp_path / "mini.config").write_text(MINI_TRAINING + MINI_MODEL.read_text())
    findings = examine("mini.config", returnn=mini, cwd=tmp_path)
    assert not any(text.startswith("fail") for text in findings.values())
    assert "RETURNN starts" in findings["hooked"]


def test_a_check_that_crashes_is_one_finding(monkeypatch):
    monkeypatch.setattr(checks.network, "gloo_binding", lambda _: 1 / 0)
    findings, _ = checks.run_all(target.Target(python="/no/python"))
    assert [(it.check, it.status) for it in findings] == [
        ("python", "fail"),
        ("hook", "warn"),
        ("address", "fail"),
    ]
    assert "cannot be started" in findings[0].text
    assert "ZeroDivisionError" in findings[2].text


@pytest.mark.parametrize(
    "how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda it: it.name
)
def test_however_it_ends_no_process_stays_and_no_traceback_is_printed(tmp_path, how):
    config = write_config(
        tmp_path,
        extra="import subprocess; subprocess.run('touch started; exec sleep 600', shell=True)",
    )
    options = {
        "stderr": subprocess.PIPE,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    with subprocess.Popen(
        new_python(*DOCTOR, config), env=environment(returnn=NEW), cwd=tmp_path, **options
    ) as doctor:
        while not (tmp_path / "started").exists():
            assert doctor.poll() is None
            time.sleep(0.05)
        children = psutil.Process(doctor.pid).children(recursive=True)
        doctor.send_signal(how)
        assert doctor.communicate()[1] == b""
        assert len(children) == 2
    _, alive = psutil.wait_procs(children, 5)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []


def test_a_config_that_a_data_worker_cannot_get_is_not_said_to_start(tmp_path):
    config = write_config(
        tmp_path, extra="import threading\ntorch_distributed, lock = None, threading.Lock()"
    )
    failed(run(rnn(config), returnn=OLD, cwd=tmp_path), "cannot pickle '_thread.lock'")
    assert examine(config, returnn=OLD, cwd=tmp_path)["workers"].startswith(
        "fail: a data worker cannot get the config"
    )


def test_a_mini_returnn_job_without_its_optimizers_file_is_not_said_to_start(tmp_path):
    mini = checkout_of("MINI_RETURNN_ROOT") or pytest.skip(
        "needs MINI_RETURNN_ROOT, a checkout of MiniReturnn"
    )
    (tmp_path / "mini.config").write_text(MINI_TRAINING + MINI_MODEL.read_text())
    shutil.copy(OLD_JOB / "models/epoch.001.pt", tmp_path)
    finding = examine("mini.config", returnn=mini, cwd=tmp_path)["files"]
    assert finding.startswith("fail")
    assert "epoch.001.opt.pt" in finding
    assert "Restore it" in finding
