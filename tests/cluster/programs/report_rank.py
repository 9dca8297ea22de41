"""Starts RETURNN's group, and prints this rank's place.

It sums the argument over the ranks, to show who has met.
"""

import os
import socket
import sys

import returnn_group
import torch
import torch.distributed as dist

context = returnn_group.start("cpu", {"backend": "gloo"})
dist.all_reduce(total := torch.tensor(int(sys.argv[1])))
place = context.rank(), context.size(), context.local_rank(), context.local_size(), total.item()
os.write(1, f"PLACE {(socket.gethostname(), *place)} port {os.environ['MASTER_PORT']}\n".encode())
returnn_group.finish()
