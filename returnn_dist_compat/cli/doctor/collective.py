"""In a child of the doctor: one rank of a real group."""

from __future__ import annotations

import os
from datetime import timedelta

from ...cluster import network, variables
from .processes import send


def run(requested: str | None, device: str | None, failed: bool) -> None:
    """`failed` says whether this rank's other checks have found a fault."""
    interface = os.environ.get(network.IFNAME)
    try:
        _sum_the_ranks(requested, device, failed)
    except Exception as error:
        send(error=f"{type(error).__name__}: {error}")
    send(mended_address=os.environ.get(network.IFNAME) != interface, is_complete=True)


def _sum_the_ranks(requested: str | None, device: str | None, failed: bool) -> None:
    import torch
    import torch.distributed as dist

    from ...groups.start import start_for_returnn

    variables.supply_all(patience=300)  # the ranks' trials take their own time
    os.environ.setdefault("LOCAL_RANK", "0")
    os.environ.setdefault("LOCAL_WORLD_SIZE", "1")
    start_for_returnn(dist.init_process_group, requested, device=device, timeout=timedelta(minutes=2))
    rank, size, local_rank = dist.get_rank(), dist.get_world_size(), int(os.environ["LOCAL_RANK"])
    gpus = torch.cuda.device_count() if device != "cpu" and torch.cuda.is_available() else 0
    counts = torch.tensor([rank + 1, failed, local_rank < gpus, 0 < gpus <= local_rank])
    dist.all_reduce(counts)
    total, failures, with_gpu, beyond_gpus = counts.tolist()
    sums = {"the CPU": total}
    if beyond_gpus:
        raise RuntimeError(f"{beyond_gpus} of the ranks have no GPU of their own. Start fewer ranks on each host.")
    if with_gpu == size:
        torch.cuda.set_device(local_rank)
        value = torch.tensor([rank + 1], device="cuda")
        dist.all_reduce(value)
        sums["CUDA"] = value.item()
    for place, total in sums.items():
        if total != size * (size + 1) // 2:
            raise RuntimeError(f"the sum of 1 to {size} over the ranks came out as {total} on {place}")
    summed = f"{size} rank{'s' * (size > 1)} summed on {' and on '.join(sums)} over {dist.get_backend()}"
    send(summed=summed, failed_ranks=failures)
