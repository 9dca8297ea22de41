"""Asks for the choice, on both kinds of host."""

import os

import pytest
import stand_in
import torch.distributed as dist

from returnn_dist_compat import resolve_backend

assert resolve_backend().backend == "gloo"
with stand_in.gpu_host():
    backend, reason = resolve_backend(dist.Backend.NCCL)
    assert backend == "cpu:gloo,cuda:nccl"
    assert "NCCL serves CUDA" in reason
    assert resolve_backend("nccl", device="cpu") == ("gloo", 'the device is "cpu"')
os.environ["RETURNN_DIST_COMPAT_BACKEND"] = "glo"
with pytest.raises(ValueError, match="RETURNN_DIST_COMPAT_BACKEND: 'glo' is no valid"):
    resolve_backend("nccl")
