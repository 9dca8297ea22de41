"""Start the default process group as RETURNN needs it."""

from __future__ import annotations

import os
from typing import Any, Callable, Sequence

import torch.distributed as dist

from . import groups
from ._report import say, warn_once
from .backend import Choice, Fallback
from .host import resolve_backend


def start_group(
    init: Callable[..., None],
    requested: object,
    *args: Any,
    device: str | None = None,
    also_needs: Sequence[str] = (),
    **kwargs: Any,
) -> None:
    """Call `init`, which is torch's `init_process_group`, with the backend that serves `requested` here."""
    choice = resolve_backend(requested, device=device)
    # Whoever else has wrapped torch's function may supply the ranks in another way.
    if init is dist.distributed_c10d.init_process_group and choice.backend not in ("mpi", "fake") and not args:
        _require_launcher(kwargs, also_needs)
    announce(os.environ.get("RANK", "?"), requested, choice)
    if choice.backend == "mpi":
        groups.let_mpi_serve_cuda()
    with groups.during_creation(lambda creation: connect(creation, choice)):
        init(choice.backend, *args, **kwargs)


def announce(rank: object, requested: object, choice: Choice) -> None:
    asked = repr(requested) if requested else "no backend"
    line = f"rank {rank} asked for {asked}, uses {choice.backend!r}: {choice.reason}"
    (warn_once if isinstance(choice, Fallback) else say)(line)


def connect(creation: groups.Creation, choice: Choice, on_one_host_too: bool = False) -> Any:
    """Build the group, after the check across hosts if there are several."""
    one_host = os.environ.get("LOCAL_WORLD_SIZE", "").strip() == str(creation.size)
    if creation.size > 1 and (on_one_host_too or not one_host):
        from . import preflight

        if preflight.is_on():
            creation.meet(preflight.check(creation.store, creation.rank, creation.size, choice, creation.timeout))
    return creation.run()


def _require_launcher(init_arguments: dict[str, Any], also_needs: Sequence[str]) -> None:
    needs = list(also_needs)
    if init_arguments.get("store") is None and init_arguments.get("init_method") in (None, "env://"):
        given = [name.upper() for name in ("rank", "world_size") if init_arguments.get(name, -1) != -1]
        needs[:0] = [name for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT") if name not in given]
    missing = [name for name in needs if not os.environ.get(name)]
    if not missing:
        return
    launcher = "without a launcher"
    if "SLURM_STEP_ID" in os.environ:
        launcher = "by srun alone"
    if "OMPI_COMM_WORLD_SIZE" in os.environ or ("PMI_SIZE" in os.environ and "SLURM_STEP_ID" not in os.environ):
        launcher = "by mpirun"
    raise RuntimeError(
        f"The config has torch_distributed, but this process was started {launcher}, and lacks "
        f"{', '.join(missing)}. Use torchrun, which sets them: `torchrun --standalone --nproc-per-node N rnn.py "
        'CONFIG`. In Sisyphus, give the job distributed_launch_cmd="torchrun", which keeps its hash.'
    )
