"""Real Lightning and torchmetrics on two ranks."""

import importlib.util

import pytest
from support import ALL, NO_CPU_BACKEND, NO_NCCL, PROGRAMS, failed, passed, python, ranks, run

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("lightning"), reason="needs lightning")
JOB = PROGRAMS / "lightning_job.py"
TORCHRUN = {"TORCHELASTIC_RUN_ID": "test", "GROUP_RANK": 0}  # or Lightning would start ranks of its own


def test_an_nccl_job_with_cpu_values():
    failed(ranks(python(JOB, "gpu"), TORCHRUN), NO_CPU_BACKEND)
    for result in passed(ranks(python(JOB, "gpu"), {**TORCHRUN, **ALL})):
        assert "backend=nccl" in result.output


def test_the_same_job_without_nccl():
    failed(ranks(python(JOB, "cpu"), TORCHRUN), NO_NCCL)
    for result in passed(ranks(python(JOB, "cpu"), {**TORCHRUN, **ALL})):
        assert "backend=gloo" in result.output and len(result.ours) == 1


def test_torchmetrics_on_the_cpu_in_training_and_validation():
    code = PROGRAMS / "any_program/metric_on_cpu.py"
    failed(ranks(python(code)), NO_CPU_BACKEND)
    passed(ranks(python(code), ALL))


def test_the_variable_that_lightning_dropped_is_honoured_below_an_explicit_backend():
    code = PROGRAMS / "any_program/lightning_variable.py"
    passed(run(python(code), {"PL_TORCH_DISTRIBUTED_BACKEND": " UCC "}))
