"""The doctor's real collectives. Run as a module, this is one rank of a group that the doctor has started."""

from __future__ import annotations

import json
import os
import sys
from datetime import timedelta


def run(requested: str | None, device: str | None, failed: bool = False) -> tuple[str, int]:
    """Start the group as the hook does, and sum the ranks. Returns what was checked, and how many ranks `failed`."""
    import torch
    import torch.distributed as dist

    from ..start import start_group

    start_group(dist.init_process_group, requested, device=device, timeout=timedelta(minutes=2))
    rank, size, local_rank = dist.get_rank(), dist.get_world_size(), int(os.environ.get("LOCAL_RANK", 0))
    gpus = torch.cuda.device_count() if torch.cuda.is_available() and device != "cpu" else 0
    counts = torch.tensor([rank + 1, failed, local_rank < gpus, 0 < gpus <= local_rank])
    dist.all_reduce(counts)
    total, failures, with_gpu, beyond_gpus = counts.tolist()
    sums = {"the CPU": total}
    if beyond_gpus:
        raise RuntimeError(f"{beyond_gpus} of the ranks have no GPU of their own. Lower --nproc-per-node.")
    if with_gpu == size:
        torch.cuda.set_device(local_rank)
        value = torch.tensor([rank + 1], device="cuda")
        dist.all_reduce(value)
        sums["CUDA"] = value.item()
    for place, total in sums.items():
        if total != size * (size + 1) // 2:
            raise RuntimeError(f"the sum of 1 to {size} over the ranks came out as {total} on {place}")
    return f"{size} rank{'s' * (size > 1)} summed on {' and on '.join(sums)} over {dist.get_backend()}", failures


if __name__ == "__main__":
    try:
        report = {"checked": run(*json.loads(sys.argv[2]))[0]}
    except Exception as error:
        report = {"error": f"{type(error).__name__}: {error}"}
    with open(sys.argv[1], "w", encoding="ascii") as file:
        json.dump(report, file)
    os._exit(0)
