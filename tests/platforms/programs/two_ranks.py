"""Starts two ranks that ask for NCCL, as a script from a tutorial does."""

import os

import torch
import torch.distributed as dist


def main(rank):
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    dist.init_process_group("nccl", rank=rank, world_size=2)
    dist.all_reduce(value := torch.tensor([rank + 1.0]), dist.ReduceOp.AVG)
    print("MEAN", value.item())
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.spawn(main, nprocs=2)
