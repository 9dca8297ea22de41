"""An NCCL program that has to go on without gloo."""

import os
import time

import stand_in
import torch.distributed as dist

with stand_in.gpu_host():
    dist.init_process_group("nccl")
assert stand_in.cuda_is_on_nccl() and "cpu:gloo" not in str(dist.get_backend_config())
time.sleep(1)  # rank 0 holds the store
os._exit(0)
