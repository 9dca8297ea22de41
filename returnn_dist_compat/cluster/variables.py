"""The variables by which RETURNN and torch know their rank, and the error where they lack one."""

from __future__ import annotations

import os
from typing import Mapping

from ..hooking.report import tagged

RANK_VARIABLES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


def has_launcher() -> bool:
    """Say whether srun or mpirun may have started this process."""
    return any(name in os.environ for name in ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))


def require_variables(init_arguments: Mapping[str, object]) -> None:
    """Raise now for what torch, or RETURNN after every peer has arrived, would miss."""
    needed = [*_needed_by_torch(init_arguments), "LOCAL_RANK", "LOCAL_WORLD_SIZE"]
    missing = [name for name in needed if not os.environ.get(name)]
    if not missing:
        return
    text = (
        f"The config has torch_distributed, but this process was started {_how_it_started()}, and "
        f"lacks {', '.join(missing)}. Use torchrun, which sets them: `torchrun --standalone "
        "--nproc-per-node N rnn.py CONFIG`, or srun or mpirun with more than one task. In "
        "Sisyphus, give the job horovod_num_processes."
    )
    raise RuntimeError(tagged("no-launcher", text))


def _needed_by_torch(arguments: Mapping[str, object]) -> list[str]:
    """Return the variables that `init_process_group` reads, given its arguments."""
    if arguments.get("store") is not None or arguments.get("init_method") not in (None, "env://"):
        return []
    numbers = [name.upper() for name in ("rank", "world_size") if arguments.get(name, -1) == -1]
    return [*numbers, "MASTER_ADDR", "MASTER_PORT"]


def _how_it_started() -> str:
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return "by mpirun"
    if "SLURM_STEP_ID" in os.environ:
        return "by srun alone"
    if "PMI_SIZE" in os.environ:
        return "by mpirun"
    return "without a launcher"
