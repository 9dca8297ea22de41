"""Starts with a timeout and a device_id."""

import datetime
import os

import stand_in
import torch
import torch.distributed as dist
from gpu_rank import rank, serves_both
from torch.distributed import init_process_group

with stand_in.gpu_host():
    init_process_group(
        "nccl", timeout=datetime.timedelta(seconds=77), device_id=torch.device("cuda", rank)
    )
assert dist.group.WORLD.bound_device_id == torch.device("cuda", rank)
assert serves_both()
assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds() == 77
os._exit(0)
