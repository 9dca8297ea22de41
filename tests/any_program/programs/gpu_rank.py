"""What the programs share that run as a rank on the STAND-IN GPU host."""

import faulthandler
import os

import stand_in
import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
faulthandler.dump_traceback_later(50)  # shows where a rank hangs


def serves_both(group=None):
    total = torch.tensor([dist.get_rank() + 1])
    dist.all_reduce(total, group=group)
    members = dist.get_process_group_ranks(group or dist.group.WORLD)
    return total.item() == sum(members) + len(members) and stand_in.cuda_is_on_nccl(group)
