"""RETURNN takes the GPU `cuda:LOCAL_RANK`. Choose that number from the GPUs that a rank sees."""

from __future__ import annotations

import collections
import glob
import os
from typing import Any, Sequence

from .exchange import Replies
from .launchers import RankInfo


def visible() -> list[str]:
    """Name this rank's GPUs as all ranks of the host would, also where a cgroup hides some."""
    devices = sorted(glob.glob("/dev/nvidia[0-9]*"), key=lambda path: (len(path), path))
    devices = [path for path in devices if os.access(path, os.R_OK)]
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        return devices
    by_number = {str(number): path for number, path in enumerate(devices)}
    names = os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    return [by_number.get(name, name) for name in names if name not in ("-1", "NoDevFiles")]


def own_index(info: RankInfo) -> int:
    """Return the best choice that a rank can make without asking its neighbours."""
    count = len(visible())
    if info.launcher == "torchrun" or not count:
        return info.local_rank
    for_each_task = os.environ.get("SLURM_GPUS_PER_TASK", "").split(":")[-1]
    if info.launcher == "srun" and for_each_task == str(count):  # they are all its own
        return 0
    return info.local_rank % count


def share_out(notes: Sequence[Any]) -> Replies:
    """Give each rank an index among its GPUs, and the ranks that have to share that GPU.

    A rank's note holds its machine, its GPUs and its own choice.
    """
    seen_by: collections.Counter[tuple[str, str]] = collections.Counter()
    for machine, gpus, _ in notes:
        seen_by.update((machine, gpu) for gpu in gpus)
    users: dict[tuple[str, str], list[int]] = collections.defaultdict(list)
    indices = {}
    # The ranks with the least choice go first.
    for rank in sorted(range(len(notes)), key=lambda rank: len(notes[rank][1])):
        machine, gpus, own = notes[rank]
        options = []
        for index, gpu in enumerate(gpus):
            options.append((len(users[machine, gpu]), seen_by[machine, gpu], index != own, index))
        indices[rank] = min(options)[-1] if options else own
        if options:
            users[machine, gpus[indices[rank]]].append(rank)

    replies: dict[int, object] = {}
    for rank, (machine, gpus, _) in enumerate(notes):
        on_its_gpu = users[machine, gpus[indices[rank]]] if gpus else []
        replies[rank] = indices[rank], on_its_gpu if len(on_its_gpu) > 1 else []
    return Replies(None, replies)
