"""What a recipe does in the worker, and what `resume` then says.

On real Sisyphus and i6_core, after the upgrade.
"""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import NEW, ROOT, STOCK, passed, torch_version
from support.managers import DONE, IN_SETTINGS, python_of
from support.sisyphus import IMPORT, Setup

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [pytest.mark.torch, pytest.mark.sisyphus]
strict = pytest.mark.skipif(
    torch_version() < (2, 9), reason="this torch loads any file, or exports as before"
)

CHECKPOINT = str(ROOT / "tests/data/torch-2.5.1-numpy-1/models/epoch.001.pt")
CONFIG = """
import everyday_jobs as own
ROOT = tk.Path(os.path.abspath("returnn"), hash_overwrite="returnn")
FILE = {{"file": {checkpoint!r}}}

def single(code, **settings):
    settings.update(torch_distributed=None, torch_dataloader_opts={{"num_workers": 0}})
    code = "\\ndef get_model(*, _get=get_model, **_):\\n    " + code + "\\n    return _get()\\n"
    return training(settings=settings, code=code, horovod_num_processes=None, num_epochs=1)

def main():
    for name, job in dict({jobs}).items():
        job.add_alias(name)
        tk.register_output(name, getattr(job, "out", None) or job.out_learning_rates)
"""


class Everyday(Setup):
    def __init__(self, folder, interpreter):
        super().__init__(folder, interpreter, NEW)
        shutil.copy(PROGRAMS / "everyday_jobs.py", folder / "recipe")

    def manage(self, jobs, first="", env=None):
        """Returns the jobs that have failed, by alias."""
        text = self.example + first + CONFIG.format(jobs=jobs, checkpoint=CHECKPOINT)
        (self.folder / "config/__init__.py").write_text(text)
        self.output = self.sis("m", "-r", "-io", env=env).output
        return {
            job["alias"]: job
            for job in json.loads(self.command("jobs", "--json").output)["jobs"]
            if job["cause"]
        }

    def result(self, alias):
        return (self.folder / "output" / alias).read_text().strip()

    def resume(self, *options):
        return int(
            re.search(
                r"(\d+) jobs? runnable again", passed(self.command("resume", *options)).output
            )[1]
        )


@pytest.fixture
def setup(tmp_path, bare_python):
    return Everyday(tmp_path / "setup", bare_python)


def test_a_run_with_arguments_runs_and_an_idle_worker_imports_neither_torch_nor_returnn(setup):
    jobs = "numbered=own.Numbered(returnn_root=ROOT), idle=own.ListsModules(returnn_root=ROOT)"
    assert setup.manage(jobs, IMPORT) == {}
    assert setup.result("idle") == "['returnn_dist_compat']"
    assert sorted(path.name for path in setup.folder.glob("alias/numbered/work/ran *")) == [
        "ran 7",
        "ran 8",
    ]


@strict
def test_a_recipes_own_loads_and_exports_are_cured_where_the_import_reaches(setup):
    jobs = f"""
        in_worker=own.Loads(returnn_root=ROOT, values=FILE),
        no_root=own.Loads(values=FILE),
        in_model=single("torch.load({CHECKPOINT!r})"),
        appends=own.Averages(returnn_root=ROOT, values=FILE),
        export=own.Exports(returnn_root=ROOT),
    """
    failed = setup.manage(jobs)
    assert {alias: job["fix"] for alias, job in failed.items()} == {
        **dict(in_worker="recipe_loads", in_model="recipe_loads", no_root=None),
        **dict(appends="tool_checkpoints", export="onnx_export"),
    }
    assert "only if you import returnn_dist_compat in settings.py" in failed["no_root"]["next"]
    assert setup.resume() == 4
    assert list(setup.manage(jobs, IMPORT)) == ["no_root"]
    assert [setup.result(alias) for alias in ("in_worker", "appends", "export")] == [
        "1",
        "'once'",
        "True",
    ]

    setup.add_settings(IN_SETTINGS)
    assert setup.resume() == 1
    assert setup.manage(jobs) == {}
    assert setup.result("no_root") == "1"


@strict
def test_a_foreign_object_stays_refused_and_the_way_out_that_is_named_works(setup):
    jobs = (
        """foreign=single("import argparse; torch.save(argparse.FileType(), 'a.pt'); """
        """torch.load('a.pt')")"""
    )
    for first in ("", IMPORT):
        (job,) = setup.manage(jobs, first).values()
        assert "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1" in job["next"]
        assert "keeps the hash" in job["next"]
        assert not job["curable"]
        assert setup.resume("--transient") == 0
        (setup.folder / job["path"] / "error.run.1").unlink()
    setup.add_settings("DEFAULT_ENVIRONMENT_SET['TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'] = '1'\n")
    assert setup.manage(jobs, IMPORT) == {}
    assert DONE in setup.output


def test_a_variable_that_numpy_2_has_spoiled_is_read_and_not_rewritten(setup):
    jobs = """
        source=(source := own.SetsNumpy()),
        config=single("assert values == {'rates': [0.25], 'count': 3}", values=source.out),
    """
    assert setup.manage(jobs)["config"]["cause"] == "numpy values in a Sisyphus variable"
    jobs += 'reader=own.Reads(values={"variable": source.out}),'
    setup.manage(jobs)
    # The manager itself has died, as it described that job.
    assert "name 'np' is not defined" in setup.output
    spoiled = setup.result("source")
    setup.add_settings(IN_SETTINGS)
    assert setup.resume() == 1
    assert setup.manage(f"{jobs} new=own.SetsNumpy(values={{}})") == {}
    assert setup.result("reader") == "0.5"
    assert setup.result("source") == spoiled
    assert "np.float64(0.25)" in spoiled
    assert setup.result("new") == "{'rates': [0.25], 'count': 3}"
    assert DONE in setup.output


def test_i6_cores_statistics_can_be_used(setup):
    jobs = """reader=single("assert 0 < deviation < 1", deviation=statistics())"""
    first = f"""{IMPORT}
def statistics():
    from i6_core.returnn.dataset import ExtractDatasetMeanStddevJob
    data = {{"class": "Task12AXDataset", "num_seqs": 4}}
    config = ReturnnConfig({{"backend": "torch", "train": data}})
    python = tk.Path(sys.executable)
    job = ExtractDatasetMeanStddevJob(config, returnn_python_exe=python, returnn_root=ROOT)
    job.rqmt.update(cpu=1, mem=1)
    return job.out_std_dev
"""
    assert setup.manage(jobs, first) == {}
    assert DONE in setup.output


def test_a_passing_fault_is_freed_only_on_request(setup):
    fault = (
        "import os; os.path.exists('met') or (os.mkdir('met'), exec('raise RuntimeError(text)'))"
    )
    jobs = f"faulty=single({fault!r}, text='CUDA error: unknown error')"
    (job,) = setup.manage(jobs, IMPORT).values()
    assert job["transient"]
    assert job["node"]
    assert not job["curable"]
    assert [setup.resume(), setup.resume("--transient")] == [0, 1]
    assert setup.manage(jobs, IMPORT) == {}
    assert DONE in setup.output


@strict
def test_a_job_that_fails_again_after_a_resume_is_not_called_curable_again(setup):
    jobs = "loads=own.Loads(returnn_root=ROOT, values=FILE)"
    assert setup.manage(jobs)["loads"]["curable"]
    assert setup.resume() == 1
    assert not setup.manage(jobs, IMPORT, STOCK)["loads"]["curable"]
    assert setup.resume() == 0


def test_mpirun_stays_for_a_module_that_reads_its_variables(setup):
    shutil.which("mpirun") or pytest.skip("needs Debian's openmpi")
    code = "import os; os.environ.update(RANK=os.environ['OMPI_COMM_WORLD_RANK'], WORLD_SIZE='2')"
    (setup.folder / "returnn/my_ranks.py").write_text(code)
    for name in ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe"):
        setup.add_settings(f"DEFAULT_ENVIRONMENT_SET['OMPI_{name}'] = '1'\n")
    jobs = "mpi=training(code='import my_ranks', num_epochs=1, distributed_launch_cmd='mpirun')"
    assert setup.manage(jobs, IMPORT) == {}
    assert DONE in setup.output
    log = (setup.folder / "alias/mpi/log.run.1").read_text()
    assert "with torchrun" not in log
    assert log.count("asked for 'nccl'") == 2


def test_on_python_3_14_the_manager_the_console_and_a_worker_with_a_stack_trace_run(setup):
    setup.interpreter = python_of("3.14")
    setup.example = "import os\nfrom sisyphus import tk\n"
    setup.add_settings(
        "import sys; SIS_COMMAND, JOB_ADD_STACKTRACE_WITH_DEPTH = [sys.executable, "
        "sys.argv[0]], 5\n"
    )
    setup.add_settings(f"USE_VERBOSE_TRACEBACK = False\n{IN_SETTINGS}")
    for fix, error in [
        ("event_loop", "no current event loop"),
        ("stack_traces", "cannot pickle code objects"),
    ]:
        setup.manage("idle=own.ListsModules()", env={"RETURNN_DIST_COMPAT_SKIP": fix})
        assert error in setup.output
    assert setup.manage("idle=own.ListsModules()") == {}
    assert setup.result("idle") == "['returnn_dist_compat']"
    setup.script("from sisyphus import tk; assert len(list(tk.sis_graph.jobs())) == 1")
