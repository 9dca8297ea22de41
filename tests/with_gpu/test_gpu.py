"""Real NCCL, with one rank for each GPU: `make test ARGS="-m gpu"`."""

import os

import pytest
import torch
from support import ALL, COMBINED, CONFIGS, NO_CPU_BACKEND, OLD, STOCK, failed, passed, python, ranks, run, torchrun
from support.training import dev_error

pytestmark = pytest.mark.gpu
REAL = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}

SIDE_BY_SIDE = """
    import os, sys, torch, torch.distributed as dist
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.cuda.set_device(rank)
    exec(sys.argv[1])
    for group in (dist.group.WORLD, dist.new_group()):
        values = [torch.tensor([rank + 1.0], device=device) for device in ("cuda", "cpu")]
        for work in [dist.all_reduce(value, group=group, async_op=True) for value in values]:
            work.wait()
        assert [value.item() for value in values] == [size * (size + 1) / 2] * 2
        assert "nccl" in group._get_backend(torch.device("cuda")).name().lower()
    print(f"backend={dist.get_backend()}")
    if dist.get_backend() == "nccl":
        torch.cuda._sleep(2_000_000_000)  # about a second of work on the GPU
        dist.barrier()
        assert torch.cuda.current_stream().query(), "barrier() did not wait for the GPU"
    dist.destroy_process_group()
"""
BY_RETURNN = """
from returnn.config import Config
from returnn.torch.distributed import get_ctx
get_ctx(Config({"backend": "torch", "torch_distributed": {"backend": "nccl"}}))
"""
NCCL = "dist.init_process_group('nccl')"


@pytest.fixture(params=[1, 2], ids=["one GPU", "two GPUs"])
def size(request):
    if not torch.cuda.is_available() or torch.cuda.device_count() < request.param:
        pytest.skip("needs a GPU" if request.param == 1 else "needs two GPUs")
    return request.param


def test_the_original_error_and_then_a_training(size, tmp_path):
    command = torchrun("-m", "returnn", CONFIGS / "nccl.config", size=size)
    failed(run(command, {**REAL, **STOCK}, OLD, cwd=tmp_path), NO_CPU_BACKEND)
    result = passed(run(command, REAL, OLD, cwd=tmp_path))
    assert sum(f"uses '{COMBINED}'" in line for line in result.ours) == size
    assert "Using device: cuda" in result.output and dev_error(tmp_path) < 0.05


@pytest.mark.parametrize(
    "start, env, name",
    [
        (BY_RETURNN, {}, COMBINED),
        (NCCL, ALL, "nccl"),
        ("dist.init_process_group('nccl', device_id=torch.device('cuda', rank))", ALL, "nccl"),
        (f"{NCCL}; import returnn_dist_compat; returnn_dist_compat.ensure_cpu_backend()", {}, "nccl"),
    ],
    ids=["RETURNN", "all", "all, with device_id", "ensure_cpu_backend"],
)
def test_cpu_and_cuda_collectives_side_by_side(size, start, env, name):
    failed(ranks(python(SIDE_BY_SIDE, NCCL), {**REAL, **STOCK}, size=size), NO_CPU_BACKEND)
    for result in passed(ranks(python(SIDE_BY_SIDE, start), {**REAL, **env}, OLD, size=size)):
        assert f"backend={name}" in result.output


def test_the_doctor(size):
    doctor = ["-m", "returnn_dist_compat", "doctor", CONFIGS / "nccl.config"]
    for command in (python(*doctor), torchrun(*doctor, size=size)):
        text = " ".join(passed(run(command, REAL, OLD)).output.split())
        assert NO_CPU_BACKEND in text and f"summed on the CPU and on CUDA over {COMBINED}" in text
