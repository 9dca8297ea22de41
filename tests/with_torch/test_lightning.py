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
    code = """
        import os, stand_in, torch, torch.distributed as dist, torchmetrics
        with stand_in.gpu_host():
            dist.init_process_group("nccl")
        for validating in (False, True):
            with torch.inference_mode(validating):
                metric = torchmetrics.CatMetric(compute_on_cpu=True)
                metric.update(torch.arange(dist.get_rank() + 2.0))
                assert metric.compute().tolist() == [0, 1, 0, 1, 2]
        dist.barrier()
        os._exit(0)
    """
    failed(ranks(python(code)), NO_CPU_BACKEND)
    passed(ranks(python(code), ALL))


def test_the_variable_that_lightning_dropped_is_honoured_below_an_explicit_backend():
    code = """
        import returnn_dist_compat, torch
        from lightning.fabric.strategies import DDPStrategy as Fabric
        from lightning.pytorch.strategies import DDPStrategy

        def backends():
            gpus = [torch.device("cuda", 0)]
            strategies = [kind(parallel_devices=gpus) for kind in (DDPStrategy, Fabric)]
            strategies.append(DDPStrategy(parallel_devices=gpus, process_group_backend="mpi"))
            return [strategy._get_process_group_backend() for strategy in strategies]

        stock = backends()
        returnn_dist_compat.install(everywhere=True)
        assert stock[0] != "ucc" and backends() == ["ucc", "ucc", "mpi"]
        returnn_dist_compat.uninstall()
        assert backends() == stock
    """
    passed(run(python(code), {"PL_TORCH_DISTRIBUTED_BACKEND": " UCC "}))
