"""Old RETURNN has a copy of torch 2.0's `DDP.forward`. That increments an attribute which torch 2.1 removed."""

from __future__ import annotations

from types import ModuleType

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Patches


def _patch(module: ModuleType, patches: Patches) -> None:
    if hasattr(module, "ddp_train_forward_ctx"):
        from torch.nn.parallel import DistributedDataParallel

        patches.replace(DistributedDataParallel, "num_iterations", 0)


FIX = Fix(
    summary="Gives DistributedDataParallel the attribute `num_iterations`, which RETURNN counts in and nothing reads.",
    needed_by="RETURNN before 2023-11-28 on torch 2.1 or later",
    patches={"returnn.torch.distributed": _patch},
    cures=(KnownError(("has no attribute 'num_iterations'",), "torch 2.1 removed DDP's num_iterations"),),
)
