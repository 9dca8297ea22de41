"""Seeded random sequences of collectives on views of one buffer.

Prints a digest of the buffer after each sequence.

Arguments: the backend, and "eager" to issue calls without waiting even where they share memory.
Stock gloo runs this without "eager", and without the calls that it gets wrong; NCCL defines the
result to be the same.
"""

import contextlib
import hashlib
import json
import os
import random
import sys

import stand_in
import torch
import torch.distributed as dist

with contextlib.nullcontext() if sys.argv[1] == "gloo" else stand_in.gpu_host():
    dist.init_process_group(sys.argv[1])
rank, size, is_stock = dist.get_rank(), dist.get_world_size(), "eager" not in sys.argv
OPS = [dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.MIN, dist.ReduceOp.PRODUCT]
DTYPES = [
    torch.float32,
    torch.float64,
    torch.int64,
    torch.half,
    *[torch.bfloat16] * (torch.__version__ >= "2.5"),
]
LENGTH = 6 * size


def view(buffer, dice, rows):
    """A row, a column, or every second element."""
    row = rows.pop(dice.randrange(len(rows)))
    return dice.choice(
        [buffer[row, :LENGTH], buffer[row, LENGTH:], buffer[row, ::2], buffer[row, 1::2]]
    )


def random_call(buffer, dice):
    """Returns the call, the tensors that it writes, and those that it reads."""
    rows = list(range(len(buffer)))
    first, second, parts = (
        view(buffer, dice, rows),
        view(buffer, dice, rows),
        [view(buffer, dice, rows) for _ in range(size)],
    )
    op, root = dice.choice(OPS), dice.randrange(size)
    calls = [
        (lambda w, _, **how: dist.all_reduce(w[0], op, **how), [first], []),
        (lambda w, _, **how: dist.broadcast(w[0], root, **how), [first], []),
        (lambda w, r, **how: dist.all_gather(w, r[0], **how), parts, [first]),
        (lambda w, r, **how: dist.all_to_all_single(w[0], r[0], **how), [first], [second]),
        (
            lambda w, r, **how: dist.scatter(w[0], r if rank == root else None, root, **how),
            [first],
            parts,
        ),
        (
            lambda w, r, **how: dist.gather(r[0], w if rank == root else None, root, **how),
            parts,
            [first],
        ),
        # Stock leaves partial sums on the other ranks, so there it works on a copy.
        (
            lambda w, _, **how: dist.reduce(
                w[0].clone() if is_stock and rank != root else w[0], root, op, **how
            ),
            [first],
            [],
        ),
    ]
    if torch.__version__ >= "2.3":
        calls.append(
            (
                lambda w, r, **how: dist.reduce_scatter_tensor(w[0], r[0], **how),
                [first[:6]],
                [second],
            )
        )
    if torch.__version__ >= "2.8" and buffer.dtype in (torch.float32, torch.float64):
        calls.append(
            (lambda w, _, **how: dist.all_reduce(w[0], dist.ReduceOp.AVG, **how), [first], [])
        )
    return calls[dice.randrange(len(calls))], dice.random() < 0.7


def sequence(seed):
    dice = random.Random(seed)
    values = torch.randn(size + 4, 2 * LENGTH, generator=torch.manual_seed(seed * size + rank))
    buffer, handles = (values * 2).to(dice.choice(DTYPES)), []
    for _ in range(12):
        (call, written, read), is_async = random_call(buffer, dice)
        if is_stock:  # it ignores strides, and lets calls race
            copies = [tensor.contiguous() for tensor in written]
            call(copies, [tensor.contiguous() for tensor in read])
            for tensor, copy in zip(written, copies):
                tensor.copy_(copy)
        else:
            # gloo's own reduce_scatter writes only in wait(), on stock as well.
            waits = written[0].numel() == 6 and sys.argv[1] != "nccl"
            handles.append(call(written, read, async_op=is_async and not waits))
    for handle in filter(None, handles):
        handle.wait()
    return hashlib.sha256(buffer.view(torch.uint8).numpy().tobytes()).hexdigest()[:12]


print("DIGESTS", json.dumps([sequence(seed) for seed in range(60)]), flush=True)
dist.all_reduce(torch.zeros(1))
os._exit(0)
