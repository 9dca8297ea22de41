"""RETURNN with a backend of a third party."""

import returnn_group
import stand_in
import torch.distributed as dist

dist.Backend.register_backend("acme", stand_in.plug_in, devices=["cuda"])
returnn_group.start("cpu", {"backend": "acme"})
returnn_group.check_collectives()
assert dist.get_backend() == "cpu:gloo,cuda:acme"
assert stand_in.cuda_is_on_nccl()
returnn_group.finish()
