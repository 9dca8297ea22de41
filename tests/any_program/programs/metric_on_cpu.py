"""A metric that lives on the CPU, in training and in validation."""

import os

import stand_in
import torch
import torch.distributed as dist
import torchmetrics

with stand_in.gpu_host():
    dist.init_process_group("nccl")
for validating in (False, True):
    with torch.inference_mode(validating):
        metric = torchmetrics.CatMetric(compute_on_cpu=True)
        metric.update(torch.arange(dist.get_rank() + 2.0))
        assert metric.compute().tolist() == [0, 1, 0, 1, 2]
dist.barrier()
os._exit(0)
