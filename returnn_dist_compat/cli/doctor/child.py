"""What the doctor runs with the job's Python, through _bootstrap.py."""

from __future__ import annotations

import json
import os
import signal
import stat
import sys
import threading

from ... import _open_the_gate, install, uninstall
from ...backend import constructor
from ...cluster import launchers, network, rendezvous
from ..wording import counted
from . import trial
from .processes import send
from .target import Target


def main(request: str) -> None:
    _end_with_the_doctor()
    task = json.loads(request)
    os.environ.update(task["environment"])
    if "returnn_dist_compat" in sys.modules:  # the stock trial runs under another name
        sys.modules["returnn_dist_compat"].uninstall()
    uninstall()
    install()
    if "target" in task:
        trial.run(Target(**task["target"]))
    else:
        interface = os.environ.get(network.IFNAME)
        with trial.reporting_errors():
            _sum_the_ranks(**task["arguments"])
        send(chose_an_interface=os.environ.get(network.IFNAME) != interface)
    send(is_complete=True)
    os._exit(0)  # without waiting for what the config or the group has started


def _end_with_the_doctor() -> None:
    def wait(pipe: int) -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    if os.name == "posix" and stat.S_ISFIFO(os.fstat(0).st_mode):  # else a wrapper has not passed our pipe on
        threading.Thread(target=wait, args=[os.dup(0)], daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


def _sum_the_ranks(requested: str | None, device: str | None, failed: bool, local_job: str = "") -> None:
    """One rank of a real group. `failed` says whether this rank's other checks have found a fault."""
    import torch
    import torch.distributed as dist

    _open_the_gate()
    os.environ["PT_DEVICE"] = device or ""
    if local_job:  # the doctor has started these ranks itself
        numbers = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        own = launchers.RankInfo("doctor", *numbers, *numbers, launchers.Rendezvous(local_job, ()))
        port = rendezvous.meet(own, timeout=300).port
        os.environ.update(own.variables(), MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    elif info := launchers.torchrun(os.environ):
        os.environ.update(info.variables())
    constructor.construct(lambda *_: dist.init_process_group(requested), None, {"backend": requested})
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
    summed = f"{counted(size, 'rank')} summed on {' and on '.join(sums)} over {dist.get_backend()}"
    send(summed=summed, failed_ranks=failures)
