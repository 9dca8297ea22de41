"""Two ranks of torch's real ProcessGroupNCCL, on GPUs (`-m gpu`) and on the stub (`-m stub`).

On real GPUs they run with the user's own Python, torch and RETURNN, and need no package index.
"""

import os
import re
from pathlib import Path

import pytest
import torch
from support import (
    ALL,
    COMBINED,
    CONFIGS,
    NO_CPU_BACKEND,
    OLD,
    ROOT,
    STOCK,
    checkout_of,
    failed,
    passed,
    python,
    ranks,
    run,
    torch_version,
)
from support.training import NO_WORKERS, dev_error, rnn, tensors, write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
# With neither of these, it is the installed RETURNN.
RETURNN = OLD if (ROOT / ".cache/returnn" / OLD).is_dir() else checkout_of("RETURNN_ROOT")
# torch 2.0 hands a CPU tensor to NCCL.
ERROR_OF_NCCL = re.compile(f"{NO_CPU_BACKEND}|Tensors must be CUDA and dense")
# NCCL refuses two ranks with the same host and GPU. With a host ID each, they talk over sockets.
AS_TWO_HOSTS = {
    "LOCAL_RANK": 0,
    "LOCAL_WORLD_SIZE": 1,
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": 1,
}
DETERMINISTIC = "torch.use_deterministic_algorithms(True, warn_only=True)\n"


class TwoRanks:
    def __init__(self, gpus, env):
        self.is_stub, self.env = "LD_PRELOAD" in env, {"CUBLAS_WORKSPACE_CONFIG": ":4096:8", **env}
        self.own = [
            {**AS_TWO_HOSTS, "NCCL_HOSTID": f"host{rank}"} if gpus == 1 else {} for rank in (0, 1)
        ]

    def run(self, command, env=None, cwd=None, of_rank_1=None):
        each = [{**self.env, **own, **(env or {})} for own in self.own]
        return ranks(command, [each[0], {**each[1], **(of_rank_1 or {})}], RETURNN, cwd=cwd)

    def train(self, folder, base, extra="", **options):
        """Without data workers, as those of some releases would die first, of the `backend` key."""
        model = (PROGRAMS / "stub_model.py").read_text() if self.is_stub else DETERMINISTIC
        return self.run(
            rnn(write_config(folder, base, NO_WORKERS + model + extra)), cwd=folder, **options
        )


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((1, False), id="one GPU", marks=pytest.mark.gpu),
        pytest.param((2, False), id="two GPUs", marks=pytest.mark.gpu),
        pytest.param((1, True), id="stub runtime, one GPU", marks=pytest.mark.stub),
        pytest.param((2, True), id="stub runtime", marks=pytest.mark.stub),
    ],
)
def nccl(request):
    gpus, is_stub = request.param
    if not is_stub and (not torch.cuda.is_available() or torch.cuda.device_count() < gpus):
        pytest.skip("needs a GPU" if gpus == 1 else "needs two GPUs")
    env = (
        request.getfixturevalue("stub")
        if is_stub
        else {"CUDA_VISIBLE_DEVICES": os.getenv("CUDA_VISIBLE_DEVICES")}
    )
    two_ranks = TwoRanks(gpus, env)
    passed(two_ranks.run(python(PROGRAMS / "nccl_alone.py"), STOCK))  # the control: NCCL without us
    return two_ranks


def test_the_original_error_and_then_a_training(nccl, tmp_path):
    assert ERROR_OF_NCCL.search(
        "".join(result.output for result in failed(nccl.train(tmp_path, "nccl", env=STOCK)))
    )
    results = passed(nccl.train(tmp_path, "nccl"))
    for result in results:
        (line,) = result.ours  # so the preflight check has had nothing to warn of
        assert f"uses '{COMBINED}'" in line
        assert not nccl.is_stub or "DDP has reduced gradients over NCCL" in result.output
    assert "Using device: cuda" in results[0].output
    assert (tmp_path / "models/epoch.002.pt").exists()
    assert nccl.is_stub or dev_error(tmp_path) < 0.05


@pytest.mark.parametrize("base", ["ddp", "param_averaging"])
def test_the_weights_equal_those_of_a_config_fixed_by_hand(nccl, tmp_path, base):
    passed(nccl.train(tmp_path / "hooked", base))
    passed(
        nccl.train(
            tmp_path / "fixed", base, f"torch_distributed['backend'] = {COMBINED!r}", env=STOCK
        )
    )
    assert tensors(tmp_path / "hooked/models/epoch.002.pt") == tensors(
        tmp_path / "fixed/models/epoch.002.pt"
    )
    assert nccl.is_stub or dev_error(tmp_path / "hooked") < 0.05


def test_the_preflight_check_stops_both_ranks_when_one_has_no_gpu(nccl, tmp_path):
    results = nccl.train(tmp_path, "nccl", of_rank_1={"CUDA_VISIBLE_DEVICES": ""})
    failed(results, "The ranks would use different backends", "(rank 1) would use 'gloo'")


@pytest.mark.parametrize(
    "way, mode, name",
    [
        ("RETURNN", {}, COMBINED),
        ("plain", ALL, "nccl"),
        ("with device_id", ALL, "nccl"),
        ("ensure_cpu_backend", {}, "nccl"),
    ],
    ids=["RETURNN", "all", "all, with device_id", "ensure_cpu_backend"],
)
def test_cpu_and_cuda_collectives_side_by_side(nccl, way, mode, name):
    if way == "with device_id" and torch_version() < (2, 3):
        pytest.skip("this torch has no device_id")
    command = python(PROGRAMS / "side_by_side.py", way)
    if way == "plain":
        failed(nccl.run(command, STOCK), ERROR_OF_NCCL)
    for result in passed(nccl.run(command, mode)):
        assert f"backend={name}" in result.output


@pytest.mark.skipif(torch_version() < (2, 6), reason="this torch cannot split a subgroup")
def test_splits_of_the_world_and_of_subgroups(nccl):
    passed(nccl.run(python(PROGRAMS / "splits.py"), STOCK))
    passed(nccl.run(python(PROGRAMS / "splits.py", "cpu"), ALL))


def test_the_doctor_alone_and_as_two_ranks(nccl):
    doctor = python("-m", "returnn_dist_compat", "doctor", CONFIGS / "nccl.config")
    for result in (run(doctor, nccl.env, RETURNN), nccl.run(doctor)[0]):
        text = " ".join(result.output.split())
        assert ERROR_OF_NCCL.search(text)
        assert f"RETURNN starts with '{COMBINED}'" in text
        if nccl.is_stub:  # the stub adds nothing up, and the doctor has to notice
            assert result.code
            assert re.search(r"came out as [12] on CUDA", text)
        else:
            assert result.code == 0
            assert f"summed on the CPU and on CUDA over {COMBINED}" in text
