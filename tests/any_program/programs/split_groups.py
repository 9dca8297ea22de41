"""Splits the world, as a device mesh does."""

import os

import stand_in
import torch
import torch.distributed as dist
from gpu_rank import rank, serves_both
from torch.distributed import init_process_group, split_group

stand_in.allow_splits()
with stand_in.gpu_host():
    init_process_group("nccl", device_id=torch.device("cuda", rank))
    alone, pair = split_group(split_ranks=[[0], [1]]), split_group(split_ranks=[[0, 1]])
for group, expected in [(alone, 1 + 2 * rank), (pair, 2)]:
    mean = torch.tensor([1 + 2 * rank])
    dist.all_reduce(mean, dist.ReduceOp.AVG, group)
    assert mean.item() == expected
    assert dist.get_backend(group) == "nccl"
    assert group._get_backend(torch.device("cuda")) is not group._get_backend(torch.device("cpu"))
assert serves_both()
os._exit(0)
