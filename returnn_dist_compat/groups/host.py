"""What this machine and this torch can do, and the backend that follows from it."""

from __future__ import annotations

import os
import re

from ..core import settings
from ..core.mapping import Choice, Host, choose_unless_forced
from ..core.versions import torch_version


def resolve_backend(requested: object = None, *, device: str | None = None) -> Choice:
    """The backend that RETURNN would get here, and the reason, as a named tuple `(backend, reason)`.

    `requested` is the `backend` of `torch_distributed`, and `device` is the config's. A request that is not
    valid raises ValueError. `RETURNN_DIST_COMPAT_BACKEND` takes the place of the request where it is set.
    """
    return choose_unless_forced(requested, settings.forced_backend(), this_host(requested), device)


def this_host(requested: object) -> Host:
    """Has torch load the plug-ins that the request or our variable names. Does not start the CUDA driver."""
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise RuntimeError(f"torch {torch.__version__} was built without torch.distributed. Install another build.")
    from . import c10d

    named = re.findall(r"[^\s:,]+(?=\s*(?:,|$))", f"{requested or ''},{settings.forced_backend()}".lower())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    return Host(
        has_gpu=lambda: bool(torch.cuda.is_available()),
        has_nccl=dist.is_nccl_available(),
        has_gloo=dist.is_gloo_available(),
        plug_ins=c10d.known_backends(named),
        other_accelerator=c10d.other_accelerator,
        given_gpus=visible if re.match(r"\d|GPU-|MIG-", visible) else None,  # not "-1", nor Slurm's "NoDevFiles"
        default_has_gloo=torch_version() < (2, 6),
    )
