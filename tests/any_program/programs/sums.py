"""Sums a CPU tensor in a group of the given backend.

HOST=cpu keeps this rank off the STAND-IN GPU host.
"""

import contextlib
import os
import sys

import stand_in
import torch.distributed as dist
from gpu_rank import serves_both

with contextlib.nullcontext() if os.environ.get("HOST") == "cpu" else stand_in.gpu_host():
    dist.init_process_group(sys.argv[1])
assert serves_both()
os._exit(0)
