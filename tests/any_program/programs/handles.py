"""What a caller can see of a collective that has a last step of ours, beside one of gloo's own."""

import os
import warnings
from datetime import timedelta

import pytest
import stand_in
import torch
import torch.distributed as dist
import waiting
from gpu_rank import rank

warnings.simplefilter("ignore")  # torch has deprecated some of these methods
with stand_in.gpu_host():
    dist.init_process_group("nccl")
store = dist.distributed_c10d._get_default_store()
METHODS = [
    name
    for name in vars(torch._C._distributed_c10d.Work)
    if not name.startswith(("__", "_pybind", "unbox"))
]
METHODS = [name for name in METHODS if name != "_get_sequence_number"]  # no two calls have the same


def answers(work, names):
    def answer(name):
        try:
            value = getattr(work, name)
            value = value() if callable(value) else value
        except Exception as error:
            return type(error)
        return (
            value
            if isinstance(value, (int, timedelta, type(None)))
            else len(value)
            if type(value) is list
            else "object"
        )

    return {name: answer(name) for name in names}


def own_and_ours():
    return [
        dist.all_reduce(torch.ones(2, dtype=int), op, async_op=True)
        for op in (dist.ReduceOp.SUM, dist.ReduceOp.AVG)
    ]


# Before the peer has called, and after.
if rank:
    store.wait(["asked"])
own, ours = own_and_ours()
assert type(own) is torch._C._distributed_c10d.Work
assert type(ours) is not type(own)
if not rank:
    early = ["is_completed", "is_success", "result", "exception"]
    assert answers(ours, early) == answers(own, early)
    assert not ours.is_completed()
    with pytest.raises(RuntimeError, match="timed out"):
        ours.wait(timedelta(milliseconds=50))
    store.set("asked", "")
own.wait(), ours.wait()
assert answers(ours, METHODS) == answers(own, METHODS), (
    answers(ours, METHODS),
    answers(own, METHODS),
)

# Autograd sees no change where NCCL shows it none.
for call in (
    lambda it: dist.all_reduce(it, dist.ReduceOp.AVG),
    lambda it: dist.reduce(it, 0, dist.ReduceOp.MAX),
    lambda it: dist.reduce(it, 0, dist.ReduceOp.AVG),
    lambda it: dist.broadcast(it[::2], 0),
):
    call(tensor := torch.ones(4))
    assert tensor._version == 0

# Independent slices never wait for each other: rank 1 calls in the other order.
for cut in (lambda it: (it[0], it[1]), lambda it: (it[:, 0], it[1, 1:])):
    reduced, sent = cut(torch.ones(2, 2))
    if rank:
        dist.recv(sent, 0)
    work = dist.all_reduce(reduced, async_op=True)
    if not rank:
        dist.send(sent, 1)
    assert work.wait()
    assert reduced.eq(2).all()
    assert sent.eq(1).all()

# A failure is no success.
dist.all_reduce(torch.ones(1))
store = dist.distributed_c10d._get_default_store()
if rank:
    store.wait(["rank 0 has called"])
    os._exit(0)
own, ours = own_and_ours()
store.set("rank 0 has called", "")
waiting.until(lambda: own.is_completed() and ours.is_completed())
late = ["is_success", "wait", "exception"]
assert answers(ours, late) == answers(own, late)
assert not ours.is_success()
os._exit(0)
