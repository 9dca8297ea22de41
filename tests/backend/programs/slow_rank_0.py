"""Rank 0 is busy for as many seconds as the argument says, as when it evaluates.

Prints the group's timeout.
"""

import sys
import time

import returnn_group
import torch
import torch.distributed as dist

returnn_group.start("gpu", {})
if dist.get_rank() == 0 and sys.argv[1:]:
    time.sleep(float(sys.argv[1]))
returnn_group.check_collectives()
print(
    "timeout", dist.group.WORLD._get_backend(torch.device("cpu")).options._timeout.total_seconds()
)
returnn_group.finish()
