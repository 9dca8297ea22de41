"""Uses every function and variable as the reference of commit 9696b79 describes it."""

import os

import pytest
import stand_in
import torch
import torch.distributed as dist

import returnn_dist_compat as compat
from returnn_dist_compat import (
    ensure_cpu_backend,
    install,
    is_installed,
    resolve_backend,
    uninstall,
)

COMBINED = "cpu:gloo,cuda:nccl"
assert is_installed() is True
assert isinstance(compat.__version__, str)
assert uninstall() is None
assert uninstall() is None
assert is_installed() is False
assert install() is None
assert install(everywhere=False) is None
assert is_installed()

TABLE = {  # the request: on a GPU host, and without a GPU
    **dict.fromkeys([None, "", "nccl", "cuda:nccl", " CUDA:nccl, cpu:gloo"], (COMBINED, "gloo")),
    **dict.fromkeys(["gloo", "cpu:gloo", "cuda:gloo", "cpu:gloo,cuda:gloo"], ("gloo", "gloo")),
    "xccl": ("cpu:gloo,xpu:xccl",) * 2,
    "mpi": ("mpi", "mpi"),
    "ucc": ("ucc", "ucc"),
}
for requested, (with_gpu, without) in TABLE.items():
    assert (
        resolve_backend(requested).backend
        == resolve_backend(requested=requested, device="cpu")[0]
        == without
    )
    with stand_in.gpu_host():
        backend, reason = resolve_backend(requested)
    assert backend == with_gpu
    assert isinstance(reason, str)
    assert resolve_backend()._fields == ("backend", "reason")
with pytest.raises(ValueError):
    resolve_backend("gloo,nccl")

with stand_in.gpu_host():
    os.environ["RETURNN_DIST_COMPAT_BACKEND"] = " Gloo"
    assert resolve_backend("nccl").backend == "gloo"
    del os.environ["RETURNN_DIST_COMPAT_BACKEND"]
    dist.init_process_group("nccl")
    older = dist.new_group()
ensure_cpu_backend()
ensure_cpu_backend(group=older)
install(everywhere=True)
install()
with stand_in.gpu_host():
    newer = dist.new_group()
for group in (None, older, newer):
    dist.all_reduce(mean := torch.tensor([2 * dist.get_rank()]), dist.ReduceOp.AVG, group)
    assert mean.item() == 1
    assert dist.get_backend(group) == "nccl"
uninstall()
dist.all_reduce(total := torch.ones(1))  # groups that exist keep their backends
assert total.item() == 2

for value, is_on in {
    "0": False,
    " Off": False,
    "no": False,
    "false": False,
    "1": True,
    "ON": True,
    "all": True,
}.items():
    os.environ["RETURNN_DIST_COMPAT"] = value
    install()
    assert is_installed() is is_on
    uninstall()
os._exit(0)
