"""i6_core's commands for several ranks, on real torchrun, mpirun and Slurm, with any Sisyphus.

test_nodes.py has the same with real i6_core, through the manager.
"""

import shlex
import shutil

import pytest
from support import NEW, STOCK, passed, ranks, release
from support.saved_jobs import IMPORT, Setup
from support.training import NO_WORKERS, rnn, tensors, write_config

pytestmark = [pytest.mark.torch, pytest.mark.cluster]
WITNESS = """
import os, socket
_launcher = "mpirun" if "OMPI_COMM_WORLD_RANK" in os.environ else "torchrun"
with open("loads", "a") as _file:
    print(_launcher, os.environ["RANK"], os.environ["WORLD_SIZE"], socket.gethostname(), file=_file)
num_epochs = 1
"""
CRASH_ONCE = """
def get_model(*, _get=get_model, **arguments):
    if os.environ["RANK"] == "1" and not os.path.exists("crashed"):
        os.mkdir("crashed")
        os._exit(3)
    return _get(**arguments)
"""
AS_ROOT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


@pytest.fixture
def setup(tmp_path, sisyphus, bare_python, forked_bare_python):
    setup = Setup(tmp_path / "setup", sisyphus, bare_python, release(NEW))
    setup.job_python = forked_bare_python
    return setup


def training(setup, launcher, nodes=None, variables=(), more="", first=IMPORT):
    config = write_config(setup.folder, "nccl", NO_WORKERS + WITNESS + more)
    code = f"job = own_jobs.Distributed(root, python, {launcher!r}, {str(config)!r}, {nodes})"
    for name, value in {"OMP_NUM_THREADS": "1", **dict(variables)}.items():
        code += f"; job.set_env({name!r}, {value!r})"
    return setup.manager(code, first=first)


def loads(job):
    """Each time that the config has run: the launcher, the rank, the size and the host."""
    return sorted(line.split() for line in (job / "work/loads").read_text().splitlines())


# Later RETURNN starts no process manager for a distributed training. That of 2024-01-09 did.
MANAGED = """
import returnn.util.train_proc_manager as _manager
use_train_proc_manager, num_epochs = True, 2
if "__RETURNN_PROC_MANAGED" not in os.environ:
    _manager.maybe_start_train_proc_manager = _manager.main_proc_manager
"""
CRASH_IN_EPOCH_2 = """
def train_step(*, _step=train_step, **arguments):
    crashed = f"crashed.{os.environ['RANK']}"
    if __import__("returnn.frontend").frontend.get_run_ctx().epoch == 2:
        if not os.path.exists(crashed):
            os.mkdir(crashed)
            os._exit(3)
    _step(**arguments)
"""


@pytest.mark.waits
def test_a_managed_training_survives_a_crash_and_equals_one_fixed_by_hand(setup, tmp_path):
    job = training(setup, "torchrun", nodes=1, more=MANAGED + CRASH_IN_EPOCH_2)
    result = passed(setup.worker(job))
    assert result.output.count("RETURNN return code: 3") == 2
    for rank in "01":
        assert result.output.count(f"`backend` has acted: rank {rank} asked for 'nccl'") == 2

    fixed = tmp_path / "fixed by hand"
    config = write_config(fixed, "nccl", NO_WORKERS + "torch_distributed['backend'] = 'gloo'")
    for epochs in (1, 2):
        passed(ranks(rnn(config, "++num_epochs", epochs), STOCK, NEW, cwd=fixed))
    assert tensors(job / "work/models/epoch.002.pt") == tensors(fixed / "models/epoch.002.pt")


def behind_a_wrapper(setup, line):
    wrapper = setup.folder / "python.sh"
    wrapper.write_text(f"#!/bin/sh\n{line.format(shlex.quote(str(setup.job_python)))}\n")
    wrapper.chmod(0o755)
    setup.job_python = wrapper


@pytest.mark.parametrize(
    "wrapper, launcher", [("{} $*", "mpirun"), ('exec env -i {} "$@"', "torchrun")]
)
def test_mpirun_stays_where_it_works_and_the_config_runs_once_for_each_rank(
    setup, wrapper, launcher
):
    shutil.which("mpirun") or pytest.skip("needs Debian's openmpi")
    behind_a_wrapper(setup, wrapper)
    job = training(setup, "mpirun", variables={**AS_ROOT, "PET_MAX_RESTARTS": "3"})
    result = passed(setup.worker(job))
    assert [load[:3] for load in loads(job)] == [[launcher, rank, "2"] for rank in "01"]
    assert ("drops MPI's variables" in result.output) == (launcher == "torchrun")


def test_without_mpirun_stock_fails_and_torchrun_takes_its_place(setup):
    job = training(setup, "mpirun", variables={"PATH": "/nowhere"}, first="")
    assert "No such file or directory: 'mpirun'" in setup.worker(job).output
    (job / "error.run.1").unlink()
    result = passed(setup.worker(training(setup, "mpirun", variables={"PATH": "/nowhere"})))
    assert "because this host has no mpirun" in result.output
    assert len(loads(job)) == 2


def test_mpirun_starts_again_after_a_passing_fault(setup):
    shutil.which("mpirun") or pytest.skip("needs Debian's openmpi")
    job = training(setup, "mpirun", variables={**AS_ROOT, "PET_MAX_RESTARTS": "1"}, more=CRASH_ONCE)
    assert passed(setup.worker(job)).output.count("and starts again") == 1
    assert (job / "work/models/epoch.001.pt").exists()


@pytest.mark.parametrize("launcher", ["torchrun", "mpirun"])
def test_the_workers_of_two_nodes_make_one_training(setup, slurm, launcher):
    job = training(setup, launcher, nodes=2)
    result = passed(setup.worker(job, by=["srun", "--nodes=2", "--ntasks-per-node=1"], on=slurm))
    assert [load[:3] for load in loads(job)] == [["torchrun", rank, "2"] for rank in "01"]
    assert len({load[3] for load in loads(job)}) == 2
    assert result.output.count("Job finished successfully") == 1


def test_with_one_worker_for_two_nodes_torchrun_fails_at_once_and_says_why(setup):
    result = setup.worker(training(setup, "torchrun", nodes=2))
    assert result.code == 1
    assert "needs a worker on each of the job's nodes" in result.output
