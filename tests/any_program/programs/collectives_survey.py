"""Every collective on CPU tensors, against the value that NCCL defines.

Prints the wrong and the refused ones.

The argument is the backend. For "nccl" it runs on the STAND-IN GPU host.
"""

import contextlib
import itertools
import json
import os
import sys

import stand_in
import torch
import torch.distributed as dist

OPS = {"SUM": torch.add, "MAX": torch.maximum, "MIN": torch.minimum, "PRODUCT": torch.mul}
LAYOUTS = {
    "plain": lambda tensor: tensor.clone(),
    "strided": lambda tensor: torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0],
    "transposed": lambda tensor: tensor.t().contiguous().t(),
}


def given(rank, dtype, rows=2):
    values = torch.arange(rows * 2).view(rows, 2) * (3 + rank) - 4
    if dtype is torch.half:  # the sum of two overflows, and their mean does not
        return (values * 64 + 40960).to(dtype)
    return values % 3 > 0 if dtype is torch.bool else values.to(dtype)


def reduced(op, dtype, rows=2):
    first, second = given(0, dtype, rows), given(1, dtype, rows)
    return (
        ((first.double() + second.double()) / 2).to(dtype)
        if op == "AVG"
        else OPS[op](first, second)
    )


def reductions(rank, op, dtype, lay, run):
    """Each yields what it got and what it should have got."""
    operation, mine = getattr(dist.ReduceOp, op), given(rank, dtype)
    total, shard = reduced(op, dtype), reduced(op, dtype, 4).chunk(2)[rank]

    def all_reduce():
        run(dist.all_reduce, tensor := lay(mine), operation)
        yield tensor, total

    def all_reduce_coalesced():
        run(dist.all_reduce_coalesced, tensors := [lay(mine), lay(mine)], operation)
        yield torch.cat(tensors), torch.cat([total, total])

    def reduce():
        run(dist.reduce, tensor := lay(mine), 0, operation)
        yield tensor, mine if rank else total

    def reduce_scatter_tensor():
        run(
            dist.reduce_scatter_tensor,
            output := lay(mine),
            whole := lay(given(rank, dtype, 4)),
            operation,
        )
        yield torch.cat([output, whole]), torch.cat([shard, given(rank, dtype, 4)])

    def reduce_scatter():
        run(
            dist.reduce_scatter,
            output := lay(mine),
            list(map(lay, given(rank, dtype, 4).chunk(2))),
            operation,
        )
        yield output, shard

    def functional_all_reduce():
        yield functional().all_reduce(lay(mine), op.lower(), dist.group.WORLD).clone(), total

    def functional_reduce_scatter():
        yield (
            functional()
            .reduce_scatter_tensor(lay(given(rank, dtype, 4)), op.lower(), 0, dist.group.WORLD)
            .clone(),
            shard,
        )

    return [value for name, value in locals().items() if getattr(value, "__name__", None) == name]


def functional():
    import torch.distributed._functional_collectives as module

    return module


def movements(rank, op, dtype, lay, run):
    mine, parts = given(rank, dtype), [given(0, dtype), given(1, dtype)]

    def empty(rows=2):
        return lay(torch.zeros(rows, 2, dtype=dtype))

    def broadcast():
        run(dist.broadcast, tensor := lay(mine), 1)
        yield tensor, parts[1]

    def all_gather():
        run(dist.all_gather, outputs := [empty(), empty()], lay(mine))
        yield torch.cat(outputs), torch.cat(parts)

    def all_gather_into_tensor():
        run(dist.all_gather_into_tensor, output := empty(4), lay(mine))
        yield output, torch.cat(parts)

    def gather():
        run(dist.gather, lay(mine), outputs := None if rank else [empty(), empty()], 0)
        yield torch.cat(outputs or parts), torch.cat(parts)

    def scatter():
        run(dist.scatter, output := empty(), None if rank else list(map(lay, parts)), 0)
        yield output, mine

    def all_to_all_single():
        run(dist.all_to_all_single, output := empty(), lay(mine))
        yield output, torch.stack([part[rank] for part in parts])

    def all_to_all():
        run(dist.all_to_all, outputs := [empty(), empty()], [lay(mine), lay(mine)])
        yield torch.cat(outputs), torch.cat(parts)

    def send_and_recv():
        (dist.irecv if rank else dist.isend)(tensor := lay(mine), 1 - rank).wait()
        yield tensor, parts[0]

    found = [value for name, value in locals().items() if getattr(value, "__name__", None) == name]
    return [case for case in found if case is not empty] if op == "SUM" else []


def synchronous(collective, *arguments):
    collective(*arguments)


def waited_for(collective, *arguments):
    collective(*arguments, async_op=True).wait()


def main(backend, layouts):
    with stand_in.gpu_host() if backend == "nccl" else contextlib.nullcontext():
        dist.init_process_group(backend)
    dtypes = [torch.float32, torch.int64, torch.half, torch.bfloat16, torch.bool]
    variants = [(op, dtype, "plain", False) for op in [*OPS, "AVG"] for dtype in dtypes]
    variants += [(op, torch.float32, layout, False) for op in ("SUM", "AVG") for layout in layouts]
    variants += [(op, torch.float32, "plain", True) for op in ("SUM", "AVG")]
    outcome = {"right": [], "wrong": [], "refused": []}
    for (op, dtype, layout, inference), run in itertools.product(
        variants, [synchronous, waited_for]
    ):
        with torch.inference_mode(inference):
            arguments = dist.get_rank(), op, dtype, LAYOUTS[layout], run
            for case in reductions(*arguments) + movements(*arguments):
                try:
                    ((got, expected),) = case()
                    # True may be 2.
                    raw = [it.contiguous().view(torch.uint8).tolist() for it in (got, expected)]
                    verdict = (
                        "right"
                        if (raw[0] == raw[1] if dtype is torch.bool else got.equal(expected))
                        else "wrong"
                    )
                except Exception:
                    verdict = "refused"
                name = f"{case.__name__} {op} {str(dtype)[6:]} {layout}{' inference' * inference}"
                outcome[verdict].append(name)
    dist.all_reduce(torch.zeros(1))
    print(
        "SURVEY",
        json.dumps({verdict: sorted(set(names)) for verdict, names in outcome.items()}),
        flush=True,
    )
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
