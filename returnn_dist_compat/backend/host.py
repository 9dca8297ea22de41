"""What this machine and this torch can do, and the backend that follows from it."""

from __future__ import annotations

import os
import re
from typing import Any

from ..hooking import settings
from ..hooking.patching import version_of
from .mapping import Choice, Host, check_engine, choose_unless_forced


def resolve_backend(requested: object = None, *, device: str | None = None) -> Choice:
    """Return the backend that RETURNN would get here, as a named tuple `(backend, reason)`.

    `requested` is the `backend` of `torch_distributed`, and `device` is the config's. A request
    that is not valid raises ValueError. `RETURNN_DIST_COMPAT_BACKEND` replaces the
    request where it is set.
    """
    return choose_unless_forced(requested, settings.forced_backend(), this_host(requested), device)


def choose_for_config(requested: object, config: Any) -> Choice:
    """Choose the backend for RETURNN's config, which may be None."""
    if config:
        check_engine(config.value("backend", None))
    in_config = str(config.value("device", None)) if config else None
    # RETURNN prefers the variable too.
    return resolve_backend(requested, device=os.environ.get("PT_DEVICE") or in_config)


def this_host(requested: object) -> Host:
    """Describe this host, after torch has loaded the named plug-ins. It starts no CUDA driver."""
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise RuntimeError(
            f"torch {torch.__version__} was built without torch.distributed. Install another build."
        )
    from . import torch_internals

    requests = f"{requested or ''},{settings.forced_backend()}"
    named = re.findall(r"[^\s:,]+(?=\s*(?:,|$))", requests.lower())
    return Host(
        has_gpu=lambda: bool(torch.cuda.is_available()),
        has_nccl=dist.is_nccl_available(),
        has_gloo=dist.is_gloo_available(),
        plug_ins=torch_internals.known_backends(named),
        other_accelerator=torch_internals.other_accelerator,
        given_gpus=_given_gpus(),
        default_has_gloo=version_of("torch") < (2, 6),
    )


def _given_gpus() -> str | None:
    """Return CUDA_VISIBLE_DEVICES, if it names at least one GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").strip()
    if re.match(r"\d|GPU-|MIG-", visible):  # not "-1", nor Slurm's "NoDevFiles"
        return visible
    return None
