"""Compares torch's and RETURNN's modules and classes before an install and after the uninstall."""

import inspect
import sys

import returnn_dist_compat as compat

compat.uninstall()

import returnn.util.task_system  # noqa: E402, F401
import returnn_group  # noqa: E402
import stand_in  # noqa: E402
import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402
from returnn.torch import distributed as returnns_module  # noqa: E402

stand_in.install()
# torch sets some globals once.
dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.destroy_process_group()
torchs = [
    torch,
    dist,
    dist.distributed_c10d,
    dist.ProcessGroup,
    torch.nn.parallel.DistributedDataParallel,
]
modules = [module for name, module in sys.modules.items() if name.startswith("returnn.")]
returnns = modules + [
    it for module in modules for it in vars(module).values() if inspect.isclass(it)
]
stock, finders = {owner: dict(vars(owner)) for owner in torchs + returnns}, list(sys.meta_path)


def changed(owners):
    """Functions, classes and modules that were replaced, added or removed.

    Data and new submodules do not count.
    """
    names = set()
    for owner in owners:
        stand_ins = (
            {"barrier", "broadcast_object_list", "torch"}
            if owner in (dist, dist.distributed_c10d)
            else set()
        )
        for name in {*stock[owner], *vars(owner)} - stand_ins:
            before, now = stock[owner].get(name), vars(owner).get(name)
            is_code = (
                callable(before)
                or callable(now)
                or inspect.ismodule(before)
                or inspect.isclass(owner)
            )
            if before is not now and is_code:
                names.add(name)
    return names


def kernels():
    if not hasattr(torch.ops._c10d_functional, "all_reduce"):
        return False
    return torch._C._dispatch_has_kernel_for_dispatch_key("_c10d_functional::all_reduce", "CPU")


if sys.argv[1] == "off":
    compat.install(everywhere=True)
    assert not compat.is_installed()
    assert not changed(torchs + returnns)
    assert sys.meta_path == finders
    sys.exit()

for everywhere in (False, True, False):
    compat.install(everywhere)
    once = returnns_module.DistributedContext.__init__
    compat.install(everywhere)
    assert compat.is_installed()
    assert returnns_module.DistributedContext.__init__ is once
    assert "__init__" in changed(returnns)
    assert bool(changed(torchs) - {"load"}) == everywhere
    if everywhere:  # a group brings further patches
        with stand_in.gpu_host():
            dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
        assert "allreduce" in changed(torchs)
        assert kernels() or torch.__version__ < "2.3"
        dist.destroy_process_group()
    compat.uninstall()
    compat.uninstall()
    assert not compat.is_installed()
    assert sys.meta_path == finders
    assert not kernels()
    assert not changed(torchs + returnns), changed(torchs + returnns)

compat.install()
returnn_group.start("gpu", {})
compat.uninstall()
assert not changed(torchs + returnns), changed(torchs + returnns)
