"""A job against true stock: the same setup, on Pythons that cannot find the package.

The same for a recipe's `hash` is in test_moved_hashes.py.
"""

import shlex
import shutil
from pathlib import Path

import pytest
from support import ROOT, failed, passed, run
from support.saved_jobs import IMPORT, Setup

PROGRAMS = Path(__file__).with_name("programs")
OBSERVES = "job = own_jobs.Observes(returnn_root=root, python=python)"


@pytest.fixture
def setup(tmp_path, sisyphus, bare_python):
    root = tmp_path / "returnn"
    (root / "tools").mkdir(parents=True)
    shutil.copy(PROGRAMS / "report_all.py", root / "rnn.py")
    return Setup(tmp_path / "it's a setup", sisyphus, bare_python, root)


def test_a_job_its_script_and_their_children_see_what_they_see_on_stock(setup):
    def seen(first, state):
        job = setup.manager(OBSERVES, first=first)
        output = passed(setup.worker(job)).output
        shutil.rmtree(job)
        assert output.count("IS O") == output.count(state) == 4  # as often as the job starts it
        return [line for line in output.splitlines() if line.startswith("SEEN")]

    stock = seen("", "IS OFF")
    assert seen(IMPORT, "IS ON") == stock
    assert len(stock) == 22


def test_a_command_ends_as_on_stock_however_it_is_started(setup):
    shutil.copy(PROGRAMS / "report_end.py", setup.root / "rnn.py")

    def seen(first, state):
        job = setup.manager(OBSERVES.replace("Observes", "EndsInEachWay"), first=first)
        output = passed(setup.worker(job)).output
        shutil.rmtree(job)
        assert output.count(state) == 35
        return [line for line in output.splitlines() if "SEEN" in line]

    stock = seen("", "IS OFF")
    assert " SEEN status SIGKILL 137" in stock  # for which Sisyphus submits the job again
    assert seen(IMPORT, "IS ON") == stock


def test_the_manager_leaves_the_live_job_as_it_is(setup):
    code = f"""
        {OBSERVES}; job._sis_setup_directory()
        print("SEEN", sorted(vars(job)), job.returnn_root is root, job.returnn_root.get_path())
    """
    outputs = []
    for first in ("", IMPORT):
        setup.manager(code, first=first)
        outputs.append(setup.output[setup.output.index("SEEN") :])
    assert outputs[0] == outputs[1]


@pytest.mark.cluster
def test_a_root_that_exists_only_inside_the_jobs_container(setup, tmp_path):
    if run(["unshare", "-m", "true"]).code:
        pytest.skip("needs root, for a mount namespace")
    image = setup.root.rename(tmp_path / "image")
    (image / "rnn.py").rename(image / "tools/average.py")
    setup.root.mkdir()
    inside = shlex.join(map(str, ["mount", "--bind", image, setup.root]))
    inside += f' && exec {shlex.quote(str(setup.job_python))} "$@"'
    setup.job_python = tmp_path / "container"
    setup.job_python.write_text(f'#!/bin/sh\nexec unshare -m sh -c {shlex.quote(inside)} sh "$@"')
    setup.job_python.chmod(0o755)
    job = setup.manager("job = own_jobs.Runs(root, python, script='tools/average.py')")
    assert "IS ON" in passed(setup.worker(job)).output


@pytest.mark.parametrize(
    "code",
    [
        "asyncio.set_event_loop(None); import sisyphus.loader",  # as at IPython's prompt
        "ThreadPoolExecutor().submit(__import__, 'sisyphus.loader').result()",
    ],
)
def test_sisyphus_can_be_imported_where_there_is_no_event_loop(sisyphus, bare_python, code):
    code = f"import asyncio; from concurrent.futures import ThreadPoolExecutor; {code}"
    env = {"PYTHONPATH": f"{sisyphus}:{ROOT}"}
    failed(run([bare_python, "-c", code], env), "no current event loop")
    passed(run([bare_python, "-c", f"{IMPORT}; {code}"], env))
