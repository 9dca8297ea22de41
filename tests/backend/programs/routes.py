"""Prints which collectives reach the stub's NCCL. The arguments say who starts which backend."""

import contextlib
import json
import sys

import torch
import torch.distributed as dist
from on_gpu import calls, destroy_together, rank, reaches_nccl, size

who, backend = sys.argv[1:3]
if who == "RETURNN":
    from returnn.config import Config
    from returnn.torch.distributed import get_ctx

    get_ctx(Config({"backend": "torch", "torch_distributed": {"backend": backend or None}}))
else:
    dist.init_process_group(backend)


def gather_objects(group=None):
    # torch 2.16 computes their length on the GPU, where the stub gives 0.
    with contextlib.suppress(EOFError):
        dist.all_gather_object([None] * size, 1, group)


def collectives(device):
    one, parts = torch.ones(2).to(device), [torch.ones(2).to(device) for _ in range(size)]
    return {
        f"all_reduce {device}": lambda: dist.all_reduce(one),
        f"broadcast {device}": lambda: dist.broadcast(one, 0),
        f"reduce {device}": lambda: dist.reduce(one, 0),
        f"all_gather {device}": lambda: dist.all_gather(parts, one),
        f"send and recv {device}": lambda: (dist.recv if rank else dist.send)(one, 1 - rank),
    }


actions = {"barrier": dist.barrier, "objects": gather_objects, **collectives("cuda")}
subgroup, named = dist.new_group(), dist.new_group(backend="cpu:gloo,cuda:nccl")
actions["barrier of a subgroup"] = lambda: dist.barrier(subgroup)
actions["objects of a subgroup"] = lambda: gather_objects(subgroup)
actions["barrier of a subgroup with both backends"] = lambda: dist.barrier(named)
actions["asynchronous barrier"] = lambda: dist.barrier(async_op=True).wait()
actions["the group's own barrier"] = lambda: dist.group.WORLD.barrier().wait()
if backend == "nccl":
    actions["barrier on a device"] = lambda: dist.barrier(device_ids=[torch.cuda.current_device()])
if "cpu" in sys.argv:
    actions.update(collectives("cpu"))
routes = {name: reaches_nccl(action) for name, action in actions.items()}
destroy_together()
routes["teardown"] = calls("ncclCommAbort", "ncclCommDestroy") > 0
routes["any_program is loaded"] = "returnn_dist_compat.any_program" in sys.modules
print("ROUTES", json.dumps(routes))
