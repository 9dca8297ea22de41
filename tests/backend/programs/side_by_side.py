"""CPU and CUDA collectives in one group and in its subgroups, and that `barrier()` waits for
the GPU.

The argument says who starts it.
"""

import sys

import on_gpu
import torch
import torch.distributed as dist
from on_gpu import rank, size

import returnn_dist_compat

way = sys.argv[1]
if way == "RETURNN":
    from returnn.config import Config
    from returnn.torch.distributed import get_ctx

    get_ctx(Config({"backend": "torch", "torch_distributed": {"backend": "nccl"}}))
else:
    dist.init_process_group(
        "nccl", **({"device_id": on_gpu.device} if way == "with device_id" else {})
    )
if way == "ensure_cpu_backend":
    returnn_dist_compat.ensure_cpu_backend()

for group in (dist.group.WORLD, dist.new_group()):
    on_cuda, on_cpu = (torch.tensor([rank + 1.0], device=device) for device in ("cuda", "cpu"))
    for work in [dist.all_reduce(value, group=group, async_op=True) for value in (on_cuda, on_cpu)]:
        work.wait()
    assert on_cpu.item() == size * (size + 1) / 2
    assert on_gpu.is_stub or on_cuda.item() == on_cpu.item()
    assert "nccl" in group._get_backend(torch.device("cuda")).name().lower()
print(f"backend={dist.get_backend()}")
if not on_gpu.is_stub:
    objects = [None] * size
    dist.all_gather_object(objects, rank)
    assert objects == list(range(size))
    torch.cuda._sleep(2_000_000_000)  # about a second of work on the GPU
    dist.barrier()
    assert torch.cuda.current_stream().query(), "barrier() did not wait for the GPU"
dist.destroy_process_group()
