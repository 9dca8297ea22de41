"""An NCCL program that has to go on without gloo."""

import os

import stand_in
import torch.distributed as dist
import waiting

with stand_in.gpu_host():
    dist.init_process_group("nccl")
assert stand_in.cuda_is_on_nccl()
assert "cpu:gloo" not in str(dist.get_backend_config())
waiting.let_rank_0_go_last()
os._exit(0)
