"""Each form of this torch's functional reductions, on our gloo and on a program's own."""

import os

import stand_in
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from gpu_rank import rank

with stand_in.gpu_host():
    dist.init_process_group("nccl")
world, own_gloo, ops = dist.group.WORLD, dist.new_group(backend="gloo"), torch.ops._c10d_functional


def mine():
    return torch.tensor([1, 2]) * (1 + 2 * rank)


def waited(tensor):
    return ops.wait_tensor(tensor).tolist()


assert functional.all_reduce(mine(), "sum", own_gloo).tolist() == [4, 8]
assert functional.all_reduce(mine(), "avg", world).tolist() == [2, 4]
assert [it.tolist() for it in functional.all_reduce_coalesced([mine(), mine()], "avg", world)] == [
    [2, 4]
] * 2
assert functional.reduce_scatter_tensor(mine(), "max", 0, world).tolist() == [3 + 3 * rank]
(shard,) = functional.reduce_scatter_tensor_coalesced([mine()], "min", [0], world)
assert shard.tolist() == [1 + rank]

# What compiled code calls.
assert (
    waited(ops.all_reduce_(tensor := mine(), "avg", world.group_name)) == tensor.tolist() == [2, 4]
)
assert [waited(it) for it in ops.all_reduce_coalesced_([mine()], "avg", world.group_name)] == [
    [2, 4]
]
if hasattr(ops, "reduce_scatter_tensor_out"):
    ops.reduce_scatter_tensor_out(
        mine(), "avg", 2, world.group_name, out=(out := torch.zeros(1, dtype=int))
    )
    assert waited(out) == [2 + 2 * rank]

types = {argument.name: str(argument.type) for argument in ops.all_reduce.default._schema.arguments}
if types["group_name"] == "Any":
    assert waited(ops.all_reduce(mine(), "avg", world)) == [2, 4]
    assert waited(ops.all_reduce(mine(), "sum", own_gloo)) == [4, 8]
if types["reduce_op"] == "Any":
    assert functional.all_reduce(mine(), dist.ReduceOp.SUM, own_gloo).tolist() == [4, 8]
    assert functional.all_reduce(mine(), dist.ReduceOp.AVG, world).tolist() == [2, 4]
if "config" in types:
    assert waited(ops.all_reduce(mine(), "avg", world.group_name, config=None)) == [2, 4]

if torch.__version__ >= "2.5":  # the call returns before the peer has made its own
    if rank:
        dist.recv(torch.zeros(1), 0)
    mean = functional.all_reduce(mine(), "avg", world)
    if not rank:
        dist.send(torch.zeros(1), 1)
    assert mean.tolist() == [2, 4]
dist.all_reduce(torch.zeros(1))
os._exit(0)
