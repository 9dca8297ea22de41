"""The script that a job starts in place of RETURNN's own. No Sisyphus is needed."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import (
    NEW,
    NO_NCCL,
    PACKAGE,
    failed,
    find_python,
    passed,
    python,
    release,
    run,
    torchrun,
)
from support.training import NO_WORKERS, checkout, dev_error, write_config

from returnn_dist_compat.sisyphus import entry_script, files

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
AWKWARD = """it's a "name" $(touch x) \\n ü"""
REPORT = PROGRAMS / "report_hook.py"


@pytest.fixture
def root(tmp_path):
    return checkout(tmp_path / f"returnn {AWKWARD}", release(NEW))


@pytest.fixture
def job(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


def prepare(job, root, script="rnn.py", **variables):
    return Path(entry_script.prepare(str(job), str(root / script), variables))


def listing(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


def test_a_training_runs_from_the_entry_behind_a_wrapper_that_empties_the_environment(
    job, root, forked_bare_python
):
    config = write_config(job, "nccl", NO_WORKERS)

    def train(script):
        return run(
            ["env", "-i", "OMP_NUM_THREADS=1", forked_bare_python, *torchrun(script, config)[1:]],
            cwd=job,
        )

    failed(train(root / "rnn.py"), NO_NCCL)
    result = passed(train(prepare(job, root)))
    assert len(result.ours) == 2
    assert dev_error(job) < 0.05
    assert not (job / "x").exists()


@pytest.mark.parametrize(
    "installed", [False, True], ids=["nothing installed", "another copy installed"]
)
def test_one_hook_acts_in_a_process_and_its_child_and_nothing_is_shadowed(
    job, root, bare_python, tmp_path, installed
):
    (root / "rnn.py").write_text(REPORT.read_text())
    (tmp_path / "sitecustomize.py").write_text("print('the own sitecustomize ran')")
    interpreter, env = sys.executable if installed else bare_python, {"PYTHONPATH": tmp_path}
    stock_path = passed(
        run([interpreter, "-c", "import sys; print(sys.path[1:])"], env)
    ).output.splitlines()[-1]

    entry = prepare(job, root, RETURNN_DIST_COMPAT_BACKEND=AWKWARD)
    lines = passed(run([interpreter, entry], env)).output.splitlines()
    (package,) = job.glob(".dist_compat/package-*/returnn_dist_compat/__init__.py")
    expected = (str(package), True, 1, [str(root), *eval(stock_path)], AWKWARD)
    assert [eval(line) for line in lines if line.startswith("(")] == [expected, expected]
    assert "the own sitecustomize ran" in lines


def test_the_jobs_own_environment_can_switch_it_off(job, root, bare_python):
    (root / "rnn.py").write_text(
        "import sys; print(sys.modules['returnn_dist_compat'].is_installed())"
    )
    script = prepare(job, root, RETURNN_DIST_COMPAT="1")
    assert passed(run([bare_python, script], {"RETURNN_DIST_COMPAT": "0"})).output == "False\n"


def test_the_entry_outlives_the_package_that_wrote_it(job, root, bare_python, tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "manager/returnn_dist_compat")
    (root / "rnn.py").write_text(
        "import returnn.util.basic as it; print(it.BackendEngine.select_engine.__wrapped__)"
    )
    code = """
        import shutil, sys
        from returnn_dist_compat.sisyphus import entry_script, package_copy
        package_copy.sources_for_jobs()  # as a manager does at its start
        shutil.rmtree("returnn_dist_compat")  # even under a running manager
        print(entry_script.prepare(*sys.argv[1:], {}))
    """
    command = [bare_python, *python(code, job, root / "rnn.py")[1:]]
    entry = passed(run(command, cwd=copy.parent)).output.rstrip("\n")
    assert "select_engine" in passed(run([bare_python, entry])).output


def test_a_real_tool_runs_and_the_root_is_not_written_to(job, root):
    before = listing(root)
    entry = prepare(job, root, "tools/torch_avg_checkpoints.py")
    assert "--checkpoints" in passed(run(python("-B", entry, "--help"))).output
    assert listing(root) == before


def test_a_script_that_is_missing_fails_as_on_stock(job, root, bare_python):
    scripts = root / "tools/gone.py", prepare(job, root, "tools/gone.py")
    for script in scripts:
        assert failed(run([bare_python, script]), "can't open file", "tools/gone.py").code == 2


def test_our_copy_leaves_the_last_space_to_the_jobs(job, root, monkeypatch):
    disk = SimpleNamespace(f_blocks=10**6, f_bavail=75, f_frsize=4096, f_files=0, f_favail=0)
    monkeypatch.setattr(os, "statvfs", lambda _: disk)  # a STAND-IN for a disk with 300 KB left
    with pytest.raises(OSError, match="too little space"):
        prepare(job, root)
    assert listing(job) == {}


def test_an_entry_never_changes_and_other_contents_get_another(job, root):
    first = prepare(job, root)
    before = listing(first.parent)
    assert prepare(job, root) == first != prepare(job, root, RETURNN_DIST_COMPAT_BACKEND="gloo")
    assert listing(first.parent) == before


def test_a_damaged_entry_is_written_again(job, root):
    entry = prepare(job, root)
    whole = entry.read_bytes()
    entry.write_bytes(whole[:10])
    assert prepare(job, root).read_bytes() == whole


def test_a_full_disk_leaves_no_part_behind(job, root, monkeypatch):
    (job / "job.save").write_bytes(b"old")
    write = Path.write_bytes

    def fill_up(path, content):
        write(path, content[:1])
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        prepare(job, root)
    with pytest.raises(OSError, match="No space"):
        files.replace_file(job / "job.save", b"new")
    assert [(path.name, path.read_bytes()) for path in job.rglob("*") if path.is_file()] == [
        ("job.save", b"old")
    ]


def test_a_tool_runs_with_the_fixes_and_its_own_folder_on_the_path(job, root, bare_python):
    (root / "tools/report.py").write_text(REPORT.read_text())
    lines = passed(run([bare_python, prepare(job, root, "tools/report.py")])).output.splitlines()
    assert [(is_on, path[0]) for _, is_on, _, path, _ in map(eval, lines)] == [
        (True, str(root / "tools"))
    ] * 2


@pytest.mark.parametrize("version", ["2.7", "3.6", "3.7"])
def test_a_python_before_3_8_runs_the_script_as_it_did(job, root, version):
    interpreter = find_python(version) or pytest.skip(f"needs Python {version}")
    (root / "rnn.py").write_text(
        "import os, sys; print([sys.argv[1:], sys.path, sorted(os.environ), __name__])"
    )
    script = prepare(job, root, RETURNN_DIST_COMPAT_BACKEND="gloo")
    stock, ours = (
        passed(run([interpreter, it, "my.config"])).output for it in (root / "rnn.py", script)
    )
    assert ours == stock
