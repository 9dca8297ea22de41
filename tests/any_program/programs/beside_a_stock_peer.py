"""An NCCL program of which only rank 1 has the package."""

import datetime
import os

import stand_in
import torch.distributed as dist
from gpu_rank import rank
from torch.distributed import init_process_group, new_group

with stand_in.gpu_host():
    init_process_group("nccl", timeout=datetime.timedelta(seconds=30 if rank == 0 else 8))
    new_group()
assert stand_in.cuda_is_on_nccl()
store = dist.distributed_c10d._get_default_store()
store.set("done", "") if rank else store.wait(["done"])
os._exit(0)
