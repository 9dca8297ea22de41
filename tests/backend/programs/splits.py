"""Splits the world, a subgroup, and a split group.

With the argument "cpu", each has to serve CPU tensors too.
"""

import sys

import on_gpu
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import split_group

everyone = list(range(on_gpu.size))
dist.init_process_group("nccl", device_id=on_gpu.device)
of_the_world = split_group(split_ranks=[everyone])
groups = [
    of_the_world,
    split_group(dist.new_group(), [everyone]),
    split_group(split_ranks=[[it] for it in everyone]),
]
for group in [*groups, split_group(of_the_world, [everyone])]:
    dist.all_reduce(torch.ones(1).cuda(), group=group)
    if "cpu" in sys.argv:
        dist.all_reduce(total := torch.ones(1), group=group)
        assert total.item() == group.size()
on_gpu.destroy_together()
