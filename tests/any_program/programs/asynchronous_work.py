"""Asynchronous collectives on the gloo that we add."""

import pytest
import stand_in
import torch
import torch.distributed as dist
import waiting
from torch.distributed import ReduceOp, all_reduce
from torch.multiprocessing.reductions import StorageWeakRef

with stand_in.gpu_host():
    dist.init_process_group("nccl")
rank = dist.get_rank()

chained = torch.full((1 << 18,), rank + 1.0)
for op in [ReduceOp.SUM] * 5 + [ReduceOp.AVG]:  # NCCL runs these one after the other
    work = all_reduce(chained, op, async_op=True)
dist.barrier() if torch.__version__ >= "2.1" else work.wait()  # 2.0's barrier needs a real GPU
assert isinstance(work, torch._C._distributed_c10d.Work)
assert work.is_completed()
assert chained.eq(48).all()

mean, signal = torch.tensor([-3 * rank]), torch.zeros(1)
if rank:
    dist.recv(signal, 0)  # sent only after rank 0's call has returned
work = all_reduce(mean, ReduceOp.AVG, async_op=True)
if not rank:
    dist.send(signal, 1)
assert work.get_future().wait()[0] is mean
assert mean.item() == -1
assert work.wait()

dist.group.WORLD.allreduce(direct := torch.tensor([1.0 + rank]), op=ReduceOp.AVG).wait()
weight = torch.nn.Parameter(torch.tensor([1.0 + rank]))
all_reduce(weight, ReduceOp.AVG)
assert direct.item() == weight.item() == 1.5
with pytest.raises(ValueError, match="is not 2 shards"):
    dist.reduce_scatter_tensor(torch.zeros(2), torch.zeros(3))
with pytest.raises(
    RuntimeError, match="AVG|reduce op|ReduceOp"
):  # a failure in gloo reaches the caller
    all_reduce(torch.ones(1), dist._make_nccl_premul_sum(2.0))

for op in (ReduceOp.SUM, ReduceOp.AVG):  # no tensor is kept alive
    tensor = torch.ones(3)
    memory = StorageWeakRef(tensor.untyped_storage())
    all_reduce(tensor, op, async_op=True).wait()
    del tensor
    waiting.until(memory.expired)  # gloo's thread lets go of it a moment later
dist.destroy_process_group()
