"""Makes groups in every way, and again after a destroy."""

import os

import stand_in
import torch
import torch.distributed as dist
from gpu_rank import rank, serves_both
from torch.distributed import init_process_group, new_group

import returnn_dist_compat

returnn_dist_compat.install(everywhere=True)  # after the functions were imported by name
store = dist.FileStore("store", -1)  # it keeps the old keys
for attempt, backend in enumerate(["nccl", None, "NCCL", "cuda:nccl"]):
    with stand_in.gpu_host():
        # torch's own gloo, up to 2.5, and its own barrier, in 2.0, cannot cope with old keys.
        mine = (
            store
            if backend and torch.__version__ >= "2.1"
            else dist.PrefixStore(str(attempt), store)
        )
        init_process_group(backend, store=mine, rank=rank, world_size=2)
        pair, alone = new_group([0, 1]), new_group([1], backend="nccl")
    assert serves_both()
    assert serves_both(pair)
    assert rank == 0 or serves_both(alone)
    if hasattr(dist, "init_device_mesh"):
        mesh = dist.init_device_mesh("cpu", (1, 2))
        assert serves_both(mesh.get_group(0))
        assert serves_both(mesh.get_group(1))
        del mesh
    assert serves_both()
    dist.destroy_process_group()

with stand_in.gpu_host():
    init_process_group("gloo", store=dist.PrefixStore("last", store), rank=rank, world_size=2)
    inside = new_group(backend="nccl")
assert serves_both(inside)
os._exit(0)
