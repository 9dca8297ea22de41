"""srun and mpirun in place of torchrun, on real Slurm, real Open MPI and real MPICH."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from support import NEW, OLD, STOCK, failed, new_python, passed, python, release, torchrun
from support.training import NO_WORKERS, rnn, tensors, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [pytest.mark.torch, pytest.mark.cluster]
PLACE = PROGRAMS / "report_rank.py"
ON_TWO_NODES = [("node1", 0, 2, 0, 1, 2), ("node2", 1, 2, 0, 1, 2)]


def places(result):
    return sorted(eval(found) for found in re.findall(r"PLACE (\(.*?\))", passed(result).output))


@pytest.mark.parametrize(
    "launcher, nodes", [("srun", 1), ("srun", 2), ("openmpi", 1), ("openmpi", 2), ("mpich", 2)]
)
def test_an_unchanged_config_trains_to_the_weights_that_torchrun_gives(
    slurm, trained_by_torchrun, tmp_path, launcher, nodes
):
    config, weights = trained_by_torchrun
    hosts = ["node1", f"node{nodes}"]
    start = (
        ["srun", f"--nodes={nodes}", "--ntasks=2"]
        if launcher == "srun"
        else slurm.mpirun(launcher, hosts, pytest.skip)
    )
    # A rank of MPICH finds its job among its ancestors, which a forked process does not have.
    command = new_python("-m", "returnn", config) if launcher == "mpich" else rnn(config)
    passed(slurm.run([*start, *command], {"HOME": tmp_path}, NEW, cwd=tmp_path))
    assert tensors(tmp_path / "models/epoch.002.pt") == weights
    assert not list(tmp_path.glob(".cache/*compat/*"))


def test_the_ranks_of_mpich_find_each_other_on_one_node(slurm, tmp_path):
    start = slurm.mpirun("mpich", ["node1", "node1"], pytest.skip)
    result = slurm.run([*start, *new_python(PLACE, 1)], {"HOME": tmp_path}, NEW)
    assert places(result) == [("node1", rank, 2, rank, 2, 2) for rank in range(2)]
    assert not list(tmp_path.glob(".cache/*compat/*"))


def test_without_the_package_srun_fails_and_a_lone_task_does_with_it_too(slurm):
    failed(
        slurm.run(["srun", "--ntasks=2", *python(PLACE, 1)], STOCK, OLD),
        "RANK expected, but not set",
    )
    failed(
        slurm.run(["srun", "--ntasks=1", *python(PLACE, 1)], returnn=OLD),
        "by srun alone",
        "horovod_num_processes",
    )
    # A batch script has the variables of its allocation, and is one process all the same.
    batch = [
        "sbatch",
        "--wait",
        "--ntasks=2",
        "--output=/dev/null",
        f"--wrap={shlex.join(python(PLACE, 1))}",
    ]
    assert slurm.run(batch, returnn=OLD).code == 1


def test_uneven_tasks_in_a_container_without_scontrol(slurm):
    command = [
        "srun",
        "--nodelist=node[2-3]",
        "--nodes=2",
        "--ntasks=3",
        "env",
        "PATH=",
        *python(PLACE, 1),
    ]
    assert places(slurm.run(command, returnn=OLD)) == [
        ("node2", 0, 3, 0, 2, 3),
        ("node2", 1, 3, 1, 2, 3),
        ("node3", 2, 3, 0, 1, 3),
    ]


def test_rank_0_is_found_where_the_user_has_placed_it(slurm):
    command = [
        "srun",
        "-m",
        "arbitrary",
        "--nodelist=node3,node1,node3",
        "--ntasks=3",
        *python(PLACE, 1),
    ]
    assert places(slurm.run(command, {"HOME": "/dev/null"}, OLD)) == [
        ("node1", 1, 3, 0, 1, 3),
        ("node3", 0, 3, 0, 2, 3),
        ("node3", 2, 3, 1, 2, 3),
    ]


SHARDS = """
import shard  # SLURM_PROCID is only mentioned here
open(f"shard {shard.index} of {shard.count}", "w").close()
num_epochs = 1
"""


@pytest.mark.parametrize("launcher", ["srun", "openmpi"])
def test_a_module_of_the_config_sees_the_rank_that_torchrun_would_give(slurm, tmp_path, launcher):
    code = "import os; index, count = os.environ.get('RANK', 0), os.environ.get('WORLD_SIZE', 1)"
    (tmp_path / "shard.py").write_text(code)
    start = (
        ["srun", "--ntasks=2"]
        if launcher == "srun"
        else slurm.mpirun(launcher, ["node1", "node1"], pytest.skip)
    )
    command = [*start, *rnn(write_config(tmp_path, extra=NO_WORKERS + SHARDS))]
    failed(slurm.run(command, STOCK, NEW, cwd=tmp_path), "RANK expected, but not set")
    (tmp_path / "shard 0 of 1").unlink()
    passed(slurm.run(command, returnn=NEW, cwd=tmp_path))
    assert sorted(path.name for path in tmp_path.glob("shard *")) == [
        "shard 0 of 2",
        "shard 1 of 2",
    ]


def test_tasks_that_are_not_distributed_see_no_rank_as_on_stock(slurm, tmp_path):
    extra = (
        "import os\nrank = os.environ.get('RANK')\ntorch_distributed, model, num_epochs = "
        "None, None, 1\n"
    )
    extra += (
        "learning_rate_file = None\ndef get_model(*, _get=get_model, **_): print('MY RANK', "
        "rank); return _get()"
    )
    command = [
        "srun",
        "--ntasks=2",
        *python(release(NEW) / "rnn.py", write_config(tmp_path, extra=NO_WORKERS + extra)),
    ]
    assert (
        re.findall("MY RANK (.*)", passed(slurm.run(command, cwd=tmp_path)).output) == ["None"] * 2
    )


def test_two_steps_of_one_job_on_the_same_nodes_never_meet(slurm):
    steps = [
        shlex.join(["srun", "--overlap", "--ntasks=2", *python(PLACE, value)]) for value in (1, 100)
    ]
    result = slurm.run(
        ["salloc", "--nodes=2", "--ntasks=2", "sh", "-c", f"{steps[0]} & {steps[1]}; wait"],
        returnn=OLD,
    )
    assert sorted(place[-1] for place in places(result)) == [2, 2, 200, 200]


def test_mpirun_inside_an_allocation_and_torchrun_inside_a_step(slurm, tmp_path):
    program = shutil.which("mpirun.openmpi") or pytest.skip("needs Debian's openmpi")
    allocation = [
        "salloc",
        "--nodelist=node[1-2]",
        "--nodes=2",
        "--ntasks=2",
        program,
        "--bind-to",
        "none",
    ]
    assert (
        places(slurm.run([*allocation, *python(PLACE, 1)], {"HOME": tmp_path}, OLD)) == ON_TWO_NODES
    )
    each_its_own = ["srun", "--nodelist=node[1-2]", "--nodes=2", *torchrun(PLACE, 1, size=1)]
    assert places(slurm.run(each_its_own, returnn=OLD)) == [
        ("node1", 0, 1, 0, 1, 1),
        ("node2", 0, 1, 0, 1, 1),
    ]


def test_the_users_address_and_port_win(slurm):
    env = {"MASTER_ADDR": "10.78.0.2", "MASTER_PORT": 19876}
    result = slurm.run(["srun", "--nodelist=node[1-2]", "--nodes=2", *python(PLACE, 1)], env, OLD)
    assert places(result) == ON_TWO_NODES
    assert result.output.count("port 19876") == 2


@pytest.mark.waits
def test_ranks_that_cannot_find_each_other_say_where_they_looked(slurm):
    shutil.which("nft") or pytest.skip("needs `nft` from nftables")
    with slurm.firewall("node1"):
        result = slurm.run(
            ["srun", "--nodelist=node[1-2]", "--nodes=2", *python(PLACE, 1)],
            returnn=OLD,
            timeout=120,
        )
    failed(
        result,
        re.compile(r"rank 0 has waited on node1, port 2\d{4}, and these ranks have not called: 1"),
    )
    failed(
        result,
        re.compile(r"rank 1 has looked for rank 0 on node1 \(timed out\), at ports 2\d{4}, "),
    )


def test_the_doctor_checks_a_step_of_srun(slurm):
    result = passed(
        slurm.run(
            ["srun", "--nodes=2", *python("-m", "returnn_dist_compat", "doctor")], returnn=NEW
        )
    )
    assert "2 ranks summed on the CPU" in result.output
    assert result.output.count("job would start") == 1


CRASHES_ONCE = """
import os

def train_step(*, _step=train_step, **arguments):
    has_an_epoch = os.path.exists("models/epoch.001.opt.pt")
    if os.environ["RANK"] == "1" and has_an_epoch and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os._exit(3)
    _step(**arguments)
"""


@pytest.mark.parametrize("nodes", [1, 2], ids=["one node", "two nodes"])
def test_after_a_passing_fault_torchrun_restarts_from_the_last_checkpoint(slurm, tmp_path, nodes):
    config = write_config(tmp_path, "nccl", NO_WORKERS + CRASHES_ONCE)
    options = (
        f"--nnodes={nodes} --nproc-per-node={2 // nodes} --max-restarts=1 "
        "--master-addr=10.78.0.2 --master-port=19877"
    )
    script = (
        f'exec "$0" -m torch.distributed.run {options} --node-rank="$SLURM_NODEID" -m returnn "$1"'
    )
    command = [
        "srun",
        f"--nodelist=node[1-{nodes}]",
        f"--nodes={nodes}",
        "sh",
        "-c",
        script,
        python("-V")[0],
        config,
    ]
    result = passed(slurm.run(command, returnn=NEW, cwd=tmp_path))
    assert "Starting training at epoch 2" in result.output
    assert (tmp_path / "models/epoch.002.pt").exists()
