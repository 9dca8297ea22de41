"""Makes a mistake, and then asks for gloo."""

import os
import sys

import pytest
import torch
import torch.distributed as dist
from torch.distributed import init_process_group, new_group


def only_for_torch(function):
    """These start the CUDA driver. torch itself may call them."""

    def call():
        assert "returnn_dist_compat/" not in sys._getframe(1).f_code.co_filename, (
            "we have woken the CUDA driver"
        )
        return function()

    return call


stock = dist.ProcessGroup.allreduce
with pytest.raises((AssertionError, ValueError, RuntimeError)) as error:
    init_process_group("gloo,nccl", store=dist.HashStore(), rank=0, world_size=1)
assert "no valid torch backend" not in str(error.value)
torch._C._get_accelerator = only_for_torch(getattr(torch._C, "_get_accelerator", None))
torch.cuda.is_available = only_for_torch(torch.cuda.is_available)
init_process_group("gloo")
new_group()
assert dist.ProcessGroup.allreduce == stock
os._exit(0)
