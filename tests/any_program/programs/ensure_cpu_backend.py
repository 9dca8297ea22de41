"""Adds gloo to running groups by hand."""

import os

import pytest
import stand_in
import torch
import torch.distributed as dist
from gpu_rank import rank, serves_both
from torch.distributed import init_process_group, new_group

from returnn_dist_compat import ensure_cpu_backend
from returnn_dist_compat.backend import torch_internals

with pytest.raises(RuntimeError, match="Call init_process_group"):
    ensure_cpu_backend()
with stand_in.gpu_host():
    init_process_group("nccl")
    pair, alone = new_group(), new_group([0])
nccl = dist.group.WORLD._get_backend(torch.device("cuda"))
with pytest.raises(Exception, match=os.environ["ORIGINAL_ERROR"]):
    assert serves_both(), "AssertionError"
with pytest.raises(ValueError, match="got 'world'"):
    ensure_cpu_backend("world")

ensure_cpu_backend(pair), ensure_cpu_backend(alone)
assert serves_both(pair)
assert rank or serves_both(alone)
assert torch_internals.cpu_backend(dist.group.WORLD) is None
ensure_cpu_backend()
if rank:
    ensure_cpu_backend()  # a second call does nothing, or it would wait for rank 0
assert dist.get_backend() == "nccl"
assert dist.group.WORLD._get_backend(torch.device("cuda")) is nccl
assert serves_both()
assert serves_both(new_group())
os._exit(0)
