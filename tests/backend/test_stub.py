"""What only the STAND-IN runtime can show, since it counts calls and its GPUs can fail.

It computes nothing.
"""

import json
import re
from pathlib import Path

import pytest
from support import ALL, COMBINED, NEW, OLD, STOCK, failed, passed, python, ranks, torch_version
from support.training import NO_WORKERS, rnn, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [pytest.mark.torch, pytest.mark.stub]


def on_nccl(env, *arguments):
    result = passed(ranks(python(PROGRAMS / "routes.py", *arguments), env, OLD))[0]
    routes = json.loads(re.search(r"ROUTES (\{.*\})", result.output)[1])
    return {name for name, reaches_nccl in routes.items() if reaches_nccl}


def test_with_all_every_call_of_an_nccl_program_stays_on_nccl_and_no_cpu_tensor_gets_there(stub):
    stock = on_nccl({**stub, **STOCK}, "torch", "nccl")
    assert {"barrier", "objects", "all_reduce cuda", "send and recv cuda"} <= stock
    assert on_nccl({**stub, **ALL}, "torch", "nccl", "cpu") == {*stock, "any_program is loaded"}


def test_what_a_config_with_nccl_ran_on_nccl_stays_there(stub):
    stock = on_nccl({**stub, **STOCK}, "RETURNN", "nccl")
    assert {"barrier", "objects", "barrier of a subgroup"} <= stock
    assert on_nccl(stub, "RETURNN", "nccl", "cpu") == stock


def test_a_config_with_no_backend_gets_the_group_of_one_fixed_by_hand(stub):
    ours = on_nccl(stub, "RETURNN", "", "cpu")
    assert ours == on_nccl({**stub, **STOCK}, "RETURNN", COMBINED, "cpu")
    assert "all_reduce cuda" in ours
    assert not any(name.endswith("cpu") for name in ours)
    assert ("barrier" in ours) == (torch_version() >= (2, 16))


def test_an_nccl_program_starts_though_gloo_has_a_fault_that_only_gloo_itself_finds(stub):
    env = {**stub, **ALL, "GLOO_DEVICE_TRANSPORT": "NONE"}
    for result in passed(ranks(python(PROGRAMS / "unused_gloo.py"), env)):
        (line,) = result.ours
        assert "goes on without a backend for CPU tensors: gloo cannot connect on rank 0" in line


def test_a_job_whose_gpus_have_failed_does_not_train_on_the_cpu(stub, tmp_path):
    command, env = (
        rnn(write_config(tmp_path, "nccl", NO_WORKERS)),
        {**stub, "STUB_GPUS_HAVE_FAILED": 1},
    )
    failed(
        ranks(command, {**env, **STOCK}, NEW, cwd=tmp_path),
        re.compile("only supported with GPUs|nccl2 requires"),
    )
    failed(
        ranks(command, env, NEW, cwd=tmp_path),
        "but torch sees none",
        "RETURNN_DIST_COMPAT_BACKEND=gloo",
    )
    assert not list((tmp_path / "models").iterdir())


def test_a_task_that_sees_only_its_own_gpu_trains_on_that(stub, tmp_path):
    config = write_config(tmp_path, "nccl", NO_WORKERS + (PROGRAMS / "stub_model.py").read_text())
    step = {
        "SLURM_JOB_ID": tmp_path,
        "SLURM_STEP_ID": 0,
        "SLURM_STEP_NUM_TASKS": 2,
        "SLURM_STEP_TASKS_PER_NODE": 2,
    }
    unset = dict.fromkeys(
        "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT".split()
    )
    own = [
        {"SLURM_PROCID": task, "SLURM_LOCALID": task, "CUDA_VISIBLE_DEVICES": task}
        for task in (0, 1)
    ]
    for result in passed(
        ranks(rnn(config), [{**stub, **unset, **step, **it} for it in own], OLD, cwd=tmp_path)
    ):
        assert "training on local rank 0" in result.output
