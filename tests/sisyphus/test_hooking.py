"""Real Sisyphus and real i6_core, on the example in `configs/sisyphus`."""

import pickletools
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from support import OLD, STOCK, passed, python, ranks, run
from support.job_folders import CURED
from support.managers import DONE, IN_SETTINGS
from support.sisyphus import IMPORT, Setup, is_hooked, saved
from support.training import rnn

pytestmark = [pytest.mark.torch, pytest.mark.sisyphus]

FILES = "output/returnn.config", "work/rnn.sh"


@pytest.fixture
def setup(tmp_path, bare_python):
    return Setup(tmp_path / "setup", bare_python)


def test_a_failed_training_resumes_after_one_import_with_its_hash_and_config_intact(
    setup, bare_python
):
    """RETURNN runs on the STAND-IN GPU host, behind a wrapper that empties the environment."""
    wrapper = setup.folder / "python.sh"
    wrapper.write_text(
        f'#!/bin/sh\nexec env -i OMP_NUM_THREADS=1 {shlex.quote(str(bare_python))} "$@"\n'
    )
    wrapper.chmod(0o755)
    jobs = (
        "jobs = [training(returnn_python_exe=tk.Path(os.path.abspath('python.sh'), "
        "hash_overwrite='python'))]"
    )
    setup.configure(jobs=jobs)
    setup.sis("m", "-r", until=lambda _: list(setup.folder.glob("work/*/*/*/*/error.run.1")))
    (job,) = setup.jobs()
    # This error takes a hook in the data workers too.
    assert "were not read" in (job / "log.run.1").read_text()
    assert (
        "an error that we cure: data workers reject the backend key; not hooked" in setup.listing()
    )

    # The epoch that the job had reached before the upgrade.
    config = job / "output/returnn.config"
    passed(ranks(rnn(config, "++num_epochs", "1", stand_in=True), returnn=OLD, cwd=job / "work"))
    kept = {path: path.read_bytes() for path in (config, job / "output/models/epoch.001.pt")}

    setup.configure(IMPORT, jobs)
    assert "1 job runnable again" in passed(setup.command("resume")).output
    result = passed(setup.sis("m", "-r"))
    log = (job / "log.run.1").read_text().rpartition("Start Job")[2]
    assert DONE in result.output
    assert setup.jobs() == [job]
    assert log.count("asked for 'nccl', uses 'cpu:gloo,cuda:nccl'") == 2
    assert "Starting training at epoch 2" in log
    assert (job / "output/models/epoch.002.pt").exists()
    assert all(path.read_bytes() == old for path, old in kept.items())
    assert "finished; hooked" in setup.listing()


def run_task(setup, name):
    """In a real worker, which does not read the config."""
    (job,) = setup.jobs()
    output = setup.sis("worker", job.relative_to(setup.folder), name, "1").output
    assert "Job finished successfully" in output, output[-2500:]
    return output


def test_the_saved_job_needs_no_package_and_writes_the_same_files(setup):
    def written():
        output = run_task(setup, "create_files")
        return output.count("runs without the fixes"), [(job / name).read_bytes() for name in FILES]

    setup.set_up()
    (job,) = setup.jobs()
    stock_pickle, (_, stock_files) = saved(job), written()
    setup.configure(IMPORT)
    setup.set_up()
    (setup.folder / "recipe/returnn_dist_compat").unlink()
    assert written() == (0, stock_files)
    shutil.rmtree(setup.folder / "work/.dist_compat")
    assert written() == (1, stock_files)

    stock, ours = (
        {text for _, text, _ in pickletools.genops(data)} for data in (stock_pickle, saved(job))
    )
    assert "builtins exec" in ours - stock
    assert not any(str(text).startswith("returnn_dist_compat") for text in ours)


@pytest.mark.parametrize(
    "way", ["installed", "after the jobs", "through recipe", "in a recipe", "in settings"]
)
def test_every_way_to_import_hooks_the_same_job(setup, way):
    setup.set_up()
    (job,) = setup.jobs()
    assert not is_hooked(job)
    if way == "installed":
        setup.interpreter = sys.executable
        (setup.folder / "recipe/returnn_dist_compat").unlink()
    elif way == "after the jobs":
        setup.configure(after=IMPORT)
    elif way == "through recipe":
        setup.configure("import recipe.returnn_dist_compat")
    elif way == "in a recipe":
        (setup.folder / "recipe/mine.py").write_text(IMPORT)
        setup.configure("import mine")
    else:
        setup.add_settings(IN_SETTINGS)
    setup.set_up()
    assert setup.jobs() == [job]
    assert is_hooked(job)


SUBCLASSES = """
from i6_core.returnn import ReturnnTrainingJob

class OwnCommand(ReturnnTrainingJob):
    def _get_run_cmd(self, flag="--own"):
        tool = self.returnn_root.join_right("tools/torch_avg_checkpoints.py")
        return [*super()._get_run_cmd(), flag, tool.get_path()]

    def run(self):
        print("COMMAND", *self._get_run_cmd())
"""


def test_a_subclass_keeps_its_command_and_its_tools(setup):
    (setup.folder / "recipe/mine.py").write_text(SUBCLASSES)
    setup.configure(f"{IMPORT}, mine", "jobs = [training(mine.OwnCommand)]")
    setup.set_up()
    *_, script, _, flag, tool = re.search("COMMAND (.*)", run_task(setup, "run"))[1].split()
    assert script == str(setup.folder / "returnn/rnn.py")
    assert flag == "--own"
    assert "--checkpoints" in passed(run(python(Path(tool), "--help"))).output


KINDS = """
    single = dict(horovod_num_processes=None, distributed_launch_cmd="mpirun")
    kinds = {
        "plain": training(),
        "single": training(settings={"torch_distributed": None}, **single),
        "single, taken in": training(settings={"torch_distributed": None, "n": 1}, **single),
        "left out": training(settings={"n": 2}),
        "mpirun": training(settings={"n": 3}, distributed_launch_cmd="mpirun"),
        "bad choice": training(settings={"n": 4}),
    }
    kinds["single, taken in"].returnn_dist_compat = True
    kinds["left out"].returnn_dist_compat = False
    kinds["bad choice"].returnn_dist_compat = "yes"
    jobs = list(kinds.values())
    open("kinds", "w").write(repr({kind: job._sis_path() for kind, job in kinds.items()}))
"""


def test_which_jobs_are_hooked_and_which_are_warned_of_once(setup):
    setup.configure(IMPORT, KINDS)
    assert "returnn_dist_compat: " not in setup.set_up(STOCK).output
    kinds = {
        kind: setup.folder / path
        for kind, path in eval((setup.folder / "kinds").read_text()).items()
    }
    assert not list(setup.folder.glob("work/**/.dist_compat"))

    warnings = [
        line for line in setup.set_up().output.splitlines() if "returnn_dist_compat: " in line
    ]
    assert setup.jobs() == sorted(kinds.values())
    assert [kind for kind, job in kinds.items() if not is_hooked(job)] == ["left out", "bad choice"]
    assert [kind for kind, job in kinds.items() if b"RETURNN_DIST_COMPAT" in saved(job)] == [
        "left out"
    ]
    (warning,) = warnings
    assert kinds["bad choice"].name in warning
    assert "must be True or False" in warning


QUEUE = """
def engine():  # a STAND-IN for a cluster, on which the job waits for its GPUs
    from sisyphus.localengine import LocalEngine

    class Cluster(LocalEngine):
        def task_state(self, task, task_id):
            return STATE_QUEUE

    return Cluster()
"""


def test_a_job_that_is_queued_already_is_hooked_when_the_manager_restarts(setup):
    setup.set_up()
    (job,) = setup.jobs()
    setup.add_settings(QUEUE)
    setup.configure(IMPORT)
    result = setup.sis("m", "-r", timeout=60, until=lambda _: is_hooked(job))
    assert is_hooked(job)
    assert "queue(1)" in result.output
    assert not list(job.glob("submit_log.*"))


def test_sisyphuss_clean_up_leaves_returnn_alone_and_the_job_is_still_listed(setup):
    setup.configure(IMPORT)
    setup.set_up()
    (job,) = setup.jobs()
    (job / "finished").touch()
    (job / "finished.run.1").touch()
    before = sorted((setup.folder / "returnn").rglob("*"))
    setup.script("""
        from sisyphus import tk
        for job in tk.sis_graph.jobs():
            job._sis_cleanable = lambda: True
            job._sis_cleanup()
    """)
    assert (job / "finished.tar.gz").exists()
    assert sorted((setup.folder / "returnn").rglob("*")) == before
    assert "finished; hooked" in setup.listing()


def test_torchrun_keeps_the_hash_and_a_finished_job_is_not_prepared(setup):
    setup.configure(jobs="jobs = [training(distributed_launch_cmd='mpirun')]")
    setup.set_up()
    (job,) = setup.jobs()
    (job / "finished").touch()
    setup.configure(IMPORT)
    setup.set_up()
    assert setup.jobs() == [job]
    assert not (setup.folder / "work/.dist_compat").exists()
    assert not is_hooked(job)


NEXT_SUBMISSION = """
    from sisyphus import tk
    (job,) = tk.sis_graph.jobs()
    task, engine = job._sis_tasks()[1], tk.cached_engine()
    engine.task_state = lambda *_: "unknown"  # it is in no queue
    print("NEXT", task.state(engine, 1), engine.get_rqmt(task, 1)["time"])
"""


def test_resume_frees_a_job_from_retry_error_and_keeps_the_time_that_sisyphus_had_raised(setup):
    setup.set_up()
    (job,) = setup.jobs()
    history = [
        ([1], {"cpu": 2, "gpu": 0, "mem": 2.0, "time": hours})
        for hours in (4.0, 8.0, 16.0, 16.0, 16.0)
    ]
    (job / "submit_log.run").write_text("".join(f"{it}\n" for it in history))
    (job / "log.run.1").write_text(f"{CURED}INFO: Max resources: Run time: 0:00:06\n")
    assert "NEXT retry_error 16.0" in setup.script(NEXT_SUBMISSION).output
    passed(setup.command("resume"))
    assert "NEXT runnable 16.0" in setup.script(NEXT_SUBMISSION).output
