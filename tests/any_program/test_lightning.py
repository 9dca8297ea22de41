"""Real Lightning and torchmetrics on two ranks."""

import importlib.util
import sys
from pathlib import Path

import pytest
from support import ALL, NO_CPU_BACKEND, NO_NCCL, failed, forking, new_python, passed, ranks, run

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs lightning"),
]
JOB = PROGRAMS / "lightning_job.py"
# Or Lightning would start ranks of its own.
TORCHRUN = {
    "TORCHELASTIC_RUN_ID": "test",
    "GROUP_RANK": 0,
}


def with_lightning(*arguments):
    return [forking.executable("lightning") or sys.executable, *new_python(*arguments)[1:]]


def test_an_nccl_job_with_cpu_values():
    failed(ranks(with_lightning(JOB, "gpu"), TORCHRUN), NO_CPU_BACKEND)
    for result in passed(ranks(with_lightning(JOB, "gpu"), {**TORCHRUN, **ALL})):
        assert "backend=nccl" in result.output


def test_the_same_job_without_nccl():
    failed(ranks(with_lightning(JOB, "cpu"), TORCHRUN), NO_NCCL)
    for result in passed(ranks(with_lightning(JOB, "cpu"), {**TORCHRUN, **ALL})):
        assert "backend=gloo" in result.output
        assert len(result.ours) == 1


def test_torchmetrics_on_the_cpu_in_training_and_validation():
    code = PROGRAMS / "metric_on_cpu.py"
    failed(ranks(with_lightning(code)), NO_CPU_BACKEND)
    passed(ranks(with_lightning(code), ALL))


def test_the_variable_that_lightning_dropped_is_honoured_below_an_explicit_backend():
    code = PROGRAMS / "lightning_variable.py"
    passed(run(with_lightning(code), {"PL_TORCH_DISTRIBUTED_BACKEND": " UCC "}))
