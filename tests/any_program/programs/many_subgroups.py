"""200 subgroups under `ulimit -n 1024`, and then 600 files of the program's own."""

import os
import resource

import torch
import torch.distributed as dist

resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
# A STAND-IN for NCCL, which opens no socket at the start either.
fake = torch._C._distributed_c10d.FakeProcessGroup
make = getattr(fake, "_create_internal", fake)
dist.Backend.register_backend("light", lambda _, rank, size, __: make(rank, size), devices=["cuda"])
dist.init_process_group("light")
groups = [dist.new_group() for _ in range(200)]
files = [open(os.devnull) for _ in range(600)]
with_gloo = [group for group in groups if "cpu:gloo" in dist.get_backend_config(group)]
for group in [*with_gloo, dist.group.WORLD]:
    dist.all_reduce(total := torch.ones(1), group=group)
    assert total.item() == dist.get_world_size()
print("with gloo:", len(with_gloo))
os._exit(0)
