"""RETURNN reads the variables that torchrun sets. Derive them from those of srun and mpirun."""

from __future__ import annotations

import os
import re
from types import ModuleType
from typing import Any

from ..core import settings
from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches


def _patch_context(module: ModuleType, patches: Patches) -> None:
    patches.wrap(module.DistributedContext, "__init__", _construct)


def _construct(original: Function, context: object, *args: Any, **kwargs: Any) -> None:
    options = next((it for it in (*args, *kwargs.values()) if isinstance(it, dict)), {})
    backend = settings.forced_backend() or str(options.get("backend"))
    if "mpi" not in backend.lower() and _has_launcher():
        import torch.distributed as dist

        from ..cluster import variables
        from ..groups import c10d

        if c10d.is_torchs_own_init(dist.init_process_group):  # whoever has wrapped it may have a rendezvous of theirs
            variables.supply_all()
    original(context, *args, **kwargs)


def _patch_configs(module: ModuleType, patches: Patches) -> None:
    if hasattr(module, "custom_exec"):
        patches.wrap(module, "custom_exec", _execute)


def _execute(original: Function, source: str, *args: Any, **kwargs: Any) -> object:
    """A config that was written for torchrun may read its rank while it loads."""
    reads_rank = "torch_distributed" in source and re.search(r"""["'](LOCAL_)?(RANK|WORLD_SIZE)["']""", source)
    knows_launchers = re.search(r"""SLURM_(PROC|LOCAL)ID|OMPI_COMM_WORLD|PMI_RANK|["']mpi["']""", source)
    if reads_rank and not knows_launchers and _has_launcher():
        from ..cluster import variables

        variables.supply_place()
    return original(source, *args, **kwargs)


def _has_launcher() -> bool:
    return any(name in os.environ for name in ("SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK"))


FIX = Fix(
    summary="Lets srun and mpirun start the ranks, on one host or several.",
    needed_by="any RETURNN",
    patches={"returnn.torch.distributed": _patch_context, "returnn.util.basic": _patch_configs},
    cures=(
        KnownError(
            ("RANK expected, but not set", "this process was started by mpirun", "No such file or directory: 'mpirun'")
            + ("mpirun has detected an attempt to run as root", "There are not enough slots available"),
            "not started by torchrun",
            beside=("mpirun", r"srun: error: \S+ tasks? (\d+[-,]|[1-9])"),
        ),
        KnownError(
            ("seconds waiting for clients", "Socket Timeout"),
            "the torchruns of several nodes have no rendezvous",
            beside=(r"--nnodes=(?!1\b)",),
        ),
    ),
)
