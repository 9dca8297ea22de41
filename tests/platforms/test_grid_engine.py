"""Sisyphus on Grid Engine, where one worker runs a job however many nodes it has."""

import pytest
from support import NEW, grid_engine
from support.sisyphus import IMPORT, Setup
from support.training import tensors

pytestmark = [pytest.mark.platform, pytest.mark.sisyphus]
SETTINGS = """
import sys

def engine():
    from sisyphus.engine import EngineSelector
    from sisyphus.localengine import LocalEngine
    from sisyphus.son_of_grid_engine import SonOfGridEngine

    class GridEngine(SonOfGridEngine):
        def queue_state(self):
            self.reset_cache()  # it would remember the queue for 30 seconds
            return super().queue_state()

    default = {"cpu": 1, "mem": 1, "time": 1, "qsub_args": "-V"}
    return EngineSelector({"short": LocalEngine(cpus=4), "long": GridEngine(default)}, "long")

SIS_COMMAND = [sys.executable, sys.argv[0]]
CLEANUP_ENVIRONMENT = False  # mpirun finds the nodes by Grid Engine's variables
"""
WITNESS = (
    "import os, socket\nopen(f\"place {socket.gethostname()} {os.environ.get('RANK')}\", "
    "'w').close()\n"
)


@pytest.fixture(scope="module")
def engine(hosts):
    grid_engine.start(hosts, pytest.skip)
    return hosts


def trained(folder, python, hosts, first, **arguments):
    """The job's folder, once the manager has ended."""
    setup = Setup(folder, python, NEW)
    setup.run = hosts.run
    setup.add_settings(SETTINGS)
    arguments.update(settings={"torch_dataloader_opts": {"num_workers": 0}}, code=WITNESS)
    setup.configure(
        first, f"jobs = [training(**{arguments})]", "jobs[0].rqmt.update(mem=16, cpu=1)"
    )
    setup.sis("m", "-r", "-io", timeout=400)
    (job,) = setup.jobs()
    return job


def weights(job):
    assert (job / "finished.run.1").exists(), (job / "log.run.1").read_text()[-4000:]
    return tensors(job / "output/models/epoch.002.pt")


def places(job):
    return sorted(tuple(path.name.split()[1:]) for path in job.glob("work/place *"))


def test_it_trains_on_one_node_and_with_i6_cores_mpirun_on_two(tmp_path, bare_python, engine):
    two_nodes = {"distributed_launch_cmd": "mpirun", "multi_node_slots": 2}
    stock = trained(tmp_path / "stock", bare_python, engine, "", **two_nodes)
    assert (stock / "error.run.1").exists()
    assert "RANK expected, but not set" in (stock / "log.run.1").read_text()
    on_one = trained(tmp_path / "one", bare_python, engine, IMPORT)
    on_two = trained(tmp_path / "two", bare_python, engine, IMPORT, **two_nodes)
    assert weights(on_one) == weights(on_two)
    assert on_two.name == stock.name
    assert len(dict(places(on_one))) == 1
    assert len(dict(places(on_two))) == 2


def test_torchrun_on_two_nodes_gets_the_true_reason(tmp_path, bare_python, engine):
    job = trained(tmp_path / "setup", bare_python, engine, IMPORT, multi_node_slots=2)
    assert "torchrun needs a worker on each of the job's nodes" in (job / "log.run.1").read_text()
    assert not places(job)
