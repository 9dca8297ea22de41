"""What this machine and this torch can do, and the backend that follows from it."""

from __future__ import annotations

import os
import re

from .backend import Choice, Host, choose

OVERRIDE = "RETURNN_DIST_COMPAT_BACKEND"


def resolve_backend(requested: object = None, *, device: str | None = None) -> Choice:
    """The backend that the hook would use here, and the reason, as a named tuple `(backend, reason)`.

    `requested` is the `backend` of `torch_distributed`, and `device` is the config's. A request that is not
    valid raises ValueError. `RETURNN_DIST_COMPAT_BACKEND` takes the place of the request where it is set.
    """
    forced = override()
    try:
        choice = choose(forced or requested, probe(forced or requested), device)
    except ValueError as error:
        if forced:
            raise ValueError(f"{OVERRIDE}: {error}") from None
        raise ValueError(f"{error} To keep the config and its hash, set {OVERRIDE} instead.") from None
    return choice._replace(reason=f"{OVERRIDE} is {forced!r}; {choice.reason}") if forced else choice


def override() -> str:
    return os.environ.get(OVERRIDE, "").strip()


def probe(requested: object = None) -> Host:
    import torch
    import torch.distributed as dist

    if not dist.is_available():
        raise RuntimeError(f"torch {torch.__version__} was built without torch.distributed. Install another build.")
    from . import groups

    return Host(
        has_gpu=lambda: bool(torch.cuda.is_available()),
        has_nccl=dist.is_nccl_available(),
        has_gloo=dist.is_gloo_available(),
        plug_ins=groups.known_backends(re.findall(r"[^\s:,]+(?=\s*(?:,|$))", str(requested or "").lower())),
        accelerator=groups.other_accelerator(),
    )


def torch_version() -> tuple[int, ...]:
    import torch

    return tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
