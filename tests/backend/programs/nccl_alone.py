"""One sum over NCCL, with nothing of ours."""

import on_gpu
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
dist.all_reduce(total := torch.ones(1, device=on_gpu.device))
assert on_gpu.is_stub or total.item() == on_gpu.size
on_gpu.destroy_together()
