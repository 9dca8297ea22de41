"""An NCCL program that never sends a CPU tensor."""

import on_gpu
import torch
import torch.distributed as dist

dist.init_process_group("nccl")
dist.all_reduce(torch.ones(1).to(on_gpu.device), group=dist.new_group())
dist.barrier()
on_gpu.destroy_together()
