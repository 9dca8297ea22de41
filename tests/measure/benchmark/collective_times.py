"""On two ranks: times the gloo that we add beside an unpatched one, in turns. Prints microseconds as JSON."""

import json
import os
import statistics
import time
import timeit
import types

import stand_in
import torch
import torch.distributed as dist

from returnn_dist_compat.gloo import methods

unpatched = dist.ProcessGroup.allreduce
with stand_in.gpu_host():
    dist.init_process_group("nccl")
patched, store = dist.ProcessGroup.allreduce, dist.distributed_c10d._get_default_store()


def microseconds(action):
    start = time.perf_counter()
    action()
    return 1e6 * (time.perf_counter() - start)


def in_turns(action, calls):
    rounds = {patched: [], unpatched: []}
    for turn in range(30):
        for method in list(rounds)[:: (-1) ** turn]:
            dist.ProcessGroup.allreduce = method
            rounds[method].append(statistics.fmean(microseconds(action) for _ in range(calls)))
    dist.ProcessGroup.allreduce = patched
    return list(rounds.values())


small, large = torch.zeros(1), torch.zeros(1 << 20)
times = {
    "4 bytes": in_turns(lambda: dist.all_reduce(small), 200),
    "4 bytes, asynchronous": in_turns(lambda: dist.all_reduce(small, async_op=True).wait(), 200),
    "4 MB": in_turns(lambda: dist.all_reduce(large), 10),
}

if dist.get_rank():
    store.wait(["issued"])
handles = []
issuing = [microseconds(lambda: handles.append(dist.all_reduce(row, async_op=True))) for row in torch.zeros(2030, 1)]  # noqa: B023
store.set("issued", "")
for handle in handles:
    handle.wait()
times["outstanding"] = issuing[2000:], issuing[10:40]

group, on_cuda = dist.group.WORLD, [types.SimpleNamespace(is_cuda=True)]
dist.ProcessGroup.allreduce = nothing = lambda *_: None
with_ours, without = (
    10 * min(timeit.repeat(lambda: method(group, on_cuda, None), number=100_000))  # noqa: B023
    for method in (methods._patched_method("allreduce"), nothing)
)
print("TIMES", json.dumps({**times, "cuda": with_ours - without}), flush=True)
store.set(f"done {dist.get_rank()}", "")
if not dist.get_rank():  # it holds the store
    store.wait(["done 1"])
os._exit(0)
