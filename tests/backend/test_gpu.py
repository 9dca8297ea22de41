"""torch's real ProcessGroupNCCL, with one rank for each GPU: on real GPUs (`-m gpu`), and on the stub (`-m stub`).

On real GPUs they need nothing but this clone and an installed RETURNN, so they run on a node without a package index.
"""

import re
from pathlib import Path

import pytest
from support import (
    ALL,
    COMBINED,
    CONFIGS,
    NO_CPU_BACKEND,
    OLD,
    ROOT,
    STOCK,
    failed,
    passed,
    python,
    ranks,
    run,
    torch_version,
    torchrun,
)
from support.training import NO_WORKERS, dev_error, write_config

HERE = Path(__file__).parent
pytestmark = pytest.mark.torch
RETURNN = OLD if (ROOT / ".cache/returnn" / OLD).is_dir() else None  # else the installed one
# torch 2.0 hands a CPU tensor to NCCL.
ERROR_OF_NCCL = re.compile(f"{NO_CPU_BACKEND}|Tensors must be CUDA and dense")


def test_the_original_error_and_then_a_training(gpus, tmp_path):
    size, env = gpus
    is_stub = "LD_PRELOAD" in env
    # Without workers, as those of some releases would die first, of the `backend` key.
    config = write_config(tmp_path, "nccl", NO_WORKERS + (HERE / "stub_model.py").read_text() * is_stub)
    command = torchrun("-m", "returnn", config, size=size)
    failed(run(command, {**env, **STOCK}, RETURNN, cwd=tmp_path), ERROR_OF_NCCL)
    result = passed(run(command, env, RETURNN, cwd=tmp_path))
    assert sum(f"uses '{COMBINED}'" in line for line in result.ours) == size
    assert "Using device: cuda" in result.output and (tmp_path / "models/epoch.002.pt").exists()
    if is_stub:
        assert result.output.count("DDP has reduced gradients over NCCL") == size
    else:
        assert dev_error(tmp_path) < 0.05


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
def test_cpu_and_cuda_collectives_side_by_side(gpus, way, mode, name):
    if way == "with device_id" and torch_version() < (2, 3):
        pytest.skip("this torch has no device_id")
    size, env = gpus
    program = HERE / "side_by_side.py"
    if way == "plain":
        failed(ranks(python(program, way), {**env, **STOCK}, size=size), ERROR_OF_NCCL)
    for result in passed(ranks(python(program, way), {**env, **mode}, RETURNN, size=size)):
        assert f"backend={name}" in result.output


@pytest.mark.skipif(torch_version() < (2, 6), reason="this torch cannot split a subgroup")
def test_splits_of_the_world_and_of_subgroups(gpus):
    size, env = gpus
    passed(ranks(python(HERE / "splits.py"), {**env, **STOCK}, size=size))
    passed(ranks(python(HERE / "splits.py", "cpu"), {**env, **ALL}, size=size))


def test_the_doctor(gpus):
    size, env = gpus
    doctor = ["-m", "returnn_dist_compat", "doctor", CONFIGS / "nccl.config"]
    for command in (python(*doctor), torchrun(*doctor, size=size)):
        result = run(command, env, RETURNN)
        text = " ".join(result.output.split())
        assert ERROR_OF_NCCL.search(text) and f"RETURNN starts with '{COMBINED}'" in text
        if "LD_PRELOAD" in env:  # the stub adds nothing up, and the doctor has to notice
            assert result.code and re.search(r"came out as [12] on CUDA", text)
        else:
            assert not result.code and f"summed on the CPU and on CUDA over {COMBINED}" in text
