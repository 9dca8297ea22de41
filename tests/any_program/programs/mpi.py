"""Asks for mpi, by itself or through RETURNN."""

import os

import stand_in
import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d
from torch.distributed import init_process_group, new_group


class MPI:  # a STAND-IN for ProcessGroupMPI, which no wheel of torch has
    def create(ranks):
        return stand_in.NCCL(None, 0, 1)


c10d._MPI_AVAILABLE, c10d.ProcessGroupMPI = True, MPI
if "VIA_RETURNN" in os.environ:
    import returnn_group

    returnn_group.start("cpu", {"backend": "mpi"})
else:
    init_process_group("mpi")
for group in (dist.group.WORLD, new_group()):
    assert group._get_backend(torch.device("cuda")) is group._get_backend(torch.device("cpu"))
os._exit(0)
