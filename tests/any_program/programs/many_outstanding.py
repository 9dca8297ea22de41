"""Counts the calls that issuing one collective takes, with 10 outstanding and with 2,000."""

import os
import sys

import stand_in
import torch
import torch.distributed as dist
from gpu_rank import rank

with stand_in.gpu_host():
    dist.init_process_group("nccl")
store, buffer = dist.distributed_c10d._get_default_store(), torch.ones(2001, 2)
if rank:
    store.wait(["issued"])
handles, costs = [], []
for row in buffer:
    events = []
    sys.setprofile(lambda *event: events.append(None))  # noqa: B023
    handles.append(dist.all_reduce(row, async_op=True))
    sys.setprofile(None)
    costs.append(len(events))
store.set("issued", "")
assert all(handle.wait() for handle in handles)
assert buffer.eq(2).all()
assert rank or costs[2000] == costs[10], (costs[10], costs[2000])
dist.all_reduce(torch.zeros(1))
os._exit(0)
