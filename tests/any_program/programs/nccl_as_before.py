"""Checks all that an NCCL program can see of its group."""

import datetime
import os

import pytest
import stand_in
import torch.distributed as dist
from gpu_rank import rank
from torch.distributed import distributed_c10d as c10d
from torch.distributed import init_process_group, new_group

options = stand_in.NCCL.Options()
with stand_in.gpu_host():
    init_process_group("nccl", pg_options=options)
    group = dist.group.WORLD
    assert dist.get_backend() == dist.get_backend(new_group()) == "nccl"
    assert stand_in.cuda_is_on_nccl()
    assert getattr(group, "group_name", "0") == "0"
    if not hasattr(c10d, "_nccl2_device"):
        assert stand_in.built[0].given is options
    if hasattr(group, "bound_device_id") and not hasattr(c10d, "_nccl2_device"):
        assert options._timeout == datetime.timedelta(minutes=10)

    # The barrier and the object collectives stay on the GPU, where this machine cannot run them.
    devices = []
    dist.ProcessGroup.barrier = lambda self, opts: devices.append(opts.device.type)
    dist.barrier(async_op=True), dist.barrier(async_op=True, device_ids=[rank])
    assert devices == ["cuda", "cuda"]
    with pytest.raises((AssertionError, RuntimeError), match="CUDA|NVIDIA"):
        dist.all_gather_object([None, None], rank)
os._exit(0)
