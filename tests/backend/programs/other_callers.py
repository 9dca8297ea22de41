"""RETURNN's group, and then one of the program's own."""

import returnn_group
import torch
import torch.distributed as dist


def torchs():
    return (
        dist.init_process_group,
        dist.distributed_c10d._new_process_group_helper,
        {**vars(dist.ProcessGroup), "barrier": "is patched, to stay on NCCL"},
    )


stock = torchs()
returnn_group.start("gpu", {"backend": "nccl", "timeout_sec": 77})
assert dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds() == 77
assert stock == torchs()
dist.destroy_process_group()
dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
assert dist.get_backend() == "nccl"
assert "cpu:gloo" not in str(dist.get_backend_config())
