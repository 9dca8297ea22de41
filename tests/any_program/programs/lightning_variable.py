"""Which backend the strategies of Lightning take."""

import torch
from lightning.fabric.strategies import DDPStrategy as Fabric
from lightning.pytorch.strategies import DDPStrategy

import returnn_dist_compat


def backends():
    gpus = [torch.device("cuda", 0)]
    strategies = [kind(parallel_devices=gpus) for kind in (DDPStrategy, Fabric)]
    strategies.append(DDPStrategy(parallel_devices=gpus, process_group_backend="mpi"))
    return [strategy._get_process_group_backend() for strategy in strategies]


stock = backends()
returnn_dist_compat.install(everywhere=True)
assert stock[0] != "ucc"
assert backends() == ["ucc", "ucc", "mpi"]
returnn_dist_compat.uninstall()
assert backends() == stock
