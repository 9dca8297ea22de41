"""A RETURNN that starts its group where we do not look."""

import returnn.torch.distributed as module
import returnn_group
import stand_in
from torch.distributed import get_backend, init_process_group

import returnn_dist_compat


class DistributedContext:  # a made-up future RETURNN, which has imported the function by name
    def __init__(self, options):
        init_process_group("nccl")


returnn_dist_compat.uninstall()
module.DistributedContext = DistributedContext
returnn_dist_compat.install()
returnn_group.start("gpu", {})
returnn_group.check_collectives()
assert get_backend() == "nccl"
assert stand_in.cuda_is_on_nccl()
returnn_group.finish()
