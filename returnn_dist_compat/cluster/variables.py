"""Give a rank of srun or mpirun the environment variables that torchrun would have set."""

import os
import re
from typing import Any, Mapping

from ..hooking.patching import Function, Patches
from ..hooking.report import tagged


def has_launcher() -> bool:
    return any(name in os.environ for name in ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))


def patch_configs(module: Any, patches: Patches) -> None:
    if hasattr(module, "custom_exec"):
        patches.wrap(module, "custom_exec", _execute)


def _execute(original: Function, source: str, *args: Any, **kwargs: Any) -> object:
    """A config that was written for torchrun may read its rank while it loads."""
    reads_rank = "torch_distributed" in source and re.search(r"""["'](LOCAL_)?(RANK|WORLD_SIZE)["']""", source)
    knows_launchers = re.search(r"""SLURM_(PROC|LOCAL)ID|OMPI_COMM_WORLD|PMI_RANK|["']mpi["']""", source)
    if reads_rank and not knows_launchers and has_launcher():
        from . import rank_env

        rank_env.export_rank_env()
    return original(source, *args, **kwargs)


def require(init_arguments: Mapping[str, object]) -> None:
    """Raise now for what torch, or RETURNN after every peer has arrived, would miss."""
    needs = ["LOCAL_RANK", "LOCAL_WORLD_SIZE"]
    if init_arguments.get("store") is None and init_arguments.get("init_method") in (None, "env://"):
        given = [name.upper() for name in ("rank", "world_size") if init_arguments.get(name, -1) != -1]
        needs[:0] = [name for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if name not in given]
    missing = [name for name in needs if not os.environ.get(name)]
    if not missing:
        return
    launcher = "by srun alone" if "SLURM_STEP_ID" in os.environ else "without a launcher"
    if "OMPI_COMM_WORLD_SIZE" in os.environ or ("PMI_SIZE" in os.environ and "SLURM_STEP_ID" not in os.environ):
        launcher = "by mpirun"
    text = (
        f"The config has torch_distributed, but this process was started {launcher}, and lacks "
        f"{', '.join(missing)}. Use torchrun, which sets them: `torchrun --standalone --nproc-per-node N rnn.py "
        "CONFIG`, or srun or mpirun with more than one task. In Sisyphus, give the job horovod_num_processes."
    )
    raise RuntimeError(tagged("no-launcher", text))
