"""What the programs share that run on a GPU, or on the STAND-IN runtime, which computes nothing."""

import ctypes
import os

import torch

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_stub = hasattr(ctypes.CDLL(None), "stub_calls")
device = torch.device("cuda", rank)
torch.cuda.set_device(device)

_NCCL = "ncclAllReduce ncclBcast ncclBroadcast ncclReduce ncclAllGather ncclReduceScatter ncclSend ncclRecv".split()


def calls(*names):
    return sum(ctypes.CDLL(None).stub_calls(name.encode()) for name in names)


def reaches_nccl(action):
    """Only on the stub."""
    before = calls(*_NCCL)
    action()
    return calls(*_NCCL) > before
