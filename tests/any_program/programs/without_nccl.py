"""Asks for NCCL on a host that has none."""

import os
import warnings

import torch
import torch.distributed as dist
from gpu_rank import rank
from torch.distributed import init_process_group, new_group

if (
    os.environ["RETURNN_DIST_COMPAT"] == "all"
):  # stock has to get past torch's warning, to its error
    warnings.simplefilter("error")
init_process_group("nccl")
for group in (None, new_group(), new_group(backend="nccl")):
    mean = torch.tensor([1 + 2 * rank])
    dist.all_reduce(mean, dist.ReduceOp.AVG, group)
    assert mean.item() == 2
    assert dist.get_backend(group) == "gloo"
os._exit(0)
