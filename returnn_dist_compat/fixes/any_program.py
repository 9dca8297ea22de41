"""`RETURNN_DIST_COMPAT=all`: a backend for the CPU in the process groups of any program."""

from __future__ import annotations

from types import ModuleType

from ..core.fix import Fix
from ..core.patching import Patches


def _patch(_: ModuleType, patches: Patches) -> None:
    import torch.distributed as dist

    if dist.is_available():
        from ..groups import add_gloo, c10d, start

        c10d.let_mpi_serve_cuda(patches)
        c10d.quieten_missing_nccl(patches)
        c10d.watch_new_groups(patches, start.start_for_any_program, add_gloo.add_gloo_to_subgroup)


FIX = Fix(
    summary="Adds gloo to the NCCL groups of any torch program, with NCCL's results for CPU tensors.",
    needed_by="programs that send CPU tensors through NCCL groups; only with `RETURNN_DIST_COMPAT=all`",
    patches={"torch": _patch},
)
