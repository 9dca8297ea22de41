"""What the programs share that run on a GPU, or on the STAND-IN runtime, which computes nothing."""

import ctypes
import os

import torch

rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
is_stub = hasattr(ctypes.CDLL(None), "stub_calls")
device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)

_NCCL = (
    "ncclAllReduce ncclBcast ncclBroadcast ncclReduce ncclAllGather ncclReduceScatter "
    "ncclSend ncclRecv"
).split()


def calls(*names):
    return sum(ctypes.CDLL(None).stub_calls(name.encode()) for name in names)


def reaches_nccl(action):
    """Only on the stub."""
    before = calls(*_NCCL)
    action()
    return calls(*_NCCL) > before


def destroy_together():
    """Rank 0 holds the store, and on the stub no collective makes it wait for the others."""
    store = torch.distributed.distributed_c10d._get_default_store()
    store.set(f"done {rank}", "")
    if not rank:
        store.wait([f"done {peer}" for peer in range(size)])
    torch.distributed.destroy_process_group()
