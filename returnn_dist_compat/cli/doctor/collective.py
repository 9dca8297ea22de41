"""In a child of the doctor: be one rank of a real group, and sum a tensor with the others."""

from __future__ import annotations

import os

from ... import _open_the_gate
from ...backend import constructor
from ...cluster import launchers, rendezvous
from ...hooking.report import counted
from .reports import send

_TIMEOUT = 300  # seconds for the doctor's own ranks to find each other


def sum_the_ranks(
    requested: str | None, device: str | None, failed: bool, local_job: str = ""
) -> None:
    """Sum on the CPU, and on CUDA if all can. `failed` says whether this rank has found a fault."""
    import torch
    import torch.distributed as dist

    _open_the_gate()
    os.environ["PT_DEVICE"] = device or ""
    _set_the_variables(local_job)
    options = {"backend": requested}
    constructor.construct(lambda *_: dist.init_process_group(requested), None, options)
    rank = dist.get_rank()
    size = dist.get_world_size()
    local_rank = int(os.environ["LOCAL_RANK"])
    if device != "cpu" and torch.cuda.is_available():
        gpus = torch.cuda.device_count()
    else:
        gpus = 0
    counts = torch.tensor([rank + 1, failed, local_rank < gpus, 0 < gpus <= local_rank])
    dist.all_reduce(counts)
    total, failures, with_gpu, beyond_gpus = counts.tolist()
    sums = {"the CPU": total}
    if beyond_gpus:
        raise RuntimeError(
            f"{beyond_gpus} of the ranks have no GPU of their own. Start fewer ranks on each host."
        )
    if with_gpu == size:
        torch.cuda.set_device(local_rank)
        value = torch.tensor([rank + 1], device="cuda")
        dist.all_reduce(value)
        sums["CUDA"] = value.item()
    for place, total in sums.items():
        if total != size * (size + 1) // 2:
            raise RuntimeError(
                f"the sum of 1 to {size} over the ranks came out as {total} on {place}"
            )
    summed = f"{counted(size, 'rank')} summed on {' and on '.join(sums)} over {dist.get_backend()}"
    send(summed=summed, failed_ranks=failures)


def _set_the_variables(local_job: str) -> None:
    """Set what torchrun would, for a launcher's rank or one that the doctor has started."""
    if not local_job:
        if info := launchers.torchrun(os.environ):
            os.environ.update(info.variables())
        return
    # The doctor has started these ranks itself.
    numbers = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    own = launchers.RankInfo("doctor", *numbers, *numbers, launchers.Rendezvous(local_job, ()))
    port = rendezvous.meet(own, timeout=_TIMEOUT).port
    os.environ.update(own.variables(), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
