"""NCCL's reductions, built from the one that gloo gets right on every torch: an all_reduce of a flat copy.

Each function takes the group, the outputs, the inputs, and all arguments of the call. The path depends on
nothing but the operation and the dtype, so all ranks take the same one.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

import torch
import torch.distributed as dist

from .work import Work

_Op = dist.ReduceOp
_ALL_REDUCE = dist.ProcessGroup.allreduce  # taken before it is patched


def all_reduce(group: Any, outputs: list[Any], _: list[Any], arguments: Sequence[Any]) -> Work | None:
    """None where gloo's own will do."""
    if not any(_differs(_op(arguments), output) for output in outputs):
        return None
    return _run(group, arguments, outputs, [([output], 0, output) for output in outputs])


def reduce(group: Any, outputs: list[Any], _: list[Any], arguments: Sequence[Any]) -> Work:
    """gloo's own leaves partial sums in the tensors of the other ranks."""
    root = next((getattr(it, "rootRank", it) for it in arguments if hasattr(it, "rootRank") or type(it) is int), 0)
    if not 0 <= root < group.size():
        raise ValueError(f"reduce: there is no rank {root} in a group of {group.size()}")
    return _run(group, arguments, outputs, [([it], 0, it if root == group.rank() else None) for it in outputs])


def reduce_scatter(group: Any, outputs: list[Any], inputs: list[Any], arguments: Sequence[Any]) -> Work:
    """gloo's own is missing up to torch 2.1, and from then up to at least 2.8 it sums whatever the operation."""
    rank, size = group.rank(), group.size()
    if len(inputs) == len(outputs):  # each input is cut into equal shards
        fits = all(whole.numel() == size * shard.numel() for whole, shard in zip(inputs, outputs))
        jobs = [([whole], rank * shard.numel(), shard) for whole, shard in zip(inputs, outputs)]
    else:  # one input for each rank
        fits = (len(outputs), len(inputs)) == (1, size) and inputs[rank].numel() == outputs[0].numel()
        jobs = [(inputs, sum(part.numel() for part in inputs[:rank]), outputs[0])]
    if not fits or any(part.dtype != shard.dtype for parts, _, shard in jobs for part in parts):
        given = [[f"{list(tensor.shape)} {tensor.dtype}" for tensor in tensors] for tensors in (inputs, outputs)]
        raise ValueError(f"reduce_scatter: the input {given[0]} is not {size} shards like the output {given[1]}")
    return _run(group, arguments, outputs, jobs)


def _differs(op: Any, tensor: Any) -> bool:
    # gloo has no AVG before torch 2.8, none for integers, and lets halves overflow. It adds True and True to 2.
    return bool(op == _Op.AVG or tensor.dtype is torch.bool)


def _op(arguments: Sequence[Any]) -> Any:
    ops = [getattr(it, "reduceOp", it) for it in arguments]
    return next((op for op in ops if type(op) in (_Op, _Op.RedOpType)), _Op.SUM)


def _run(group: Any, arguments: Sequence[Any], outputs: list[Any], jobs: list[tuple[list[Any], int, Any]]) -> Work:
    """For each job (sources, start, target): reduce the joined sources, and copy from `start` on into the target."""
    op, size = _op(arguments), group.size()
    average = op == _Op.AVG
    parts, flats = [], []
    for sources, _, _ in jobs:
        options = dist.AllreduceOptions()
        options.reduceOp = _Op.SUM if average else op
        options.timeout = next((it.timeout for it in arguments if hasattr(it, "timeout")), options.timeout)
        with torch.inference_mode(False), torch.no_grad():
            flat = torch.cat([source.reshape(-1) for source in sources])
            if flat.dtype is torch.bool:
                if average:
                    raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
                flat, options.reduceOp = flat.to(torch.uint8), _Op.MAX if op == _Op.SUM else op
            elif average:
                flat = flat.to(
                    torch.promote_types(flat.dtype, torch.float32 if flat.is_floating_point() else torch.int64)
                )
        parts.append(_ALL_REDUCE(group, [flat], options))
        flats.append(flat)

    def finish() -> None:
        for flat, (_, start, target) in zip(flats, jobs):
            if target is not None:
                result = flat[start : start + target.numel()].view(target.shape)
                rounding = None if result.is_floating_point() or result.is_complex() else "trunc"
                target.copy_(result.div(size, rounding_mode=rounding) if average else result)

    return Work(parts, outputs, finish)


def patch_functional(is_guarded: Callable[[Any], bool]) -> Callable[[], None]:
    """From torch 2.3 the functional collectives, which DTensor uses, reach gloo from C++. Give them a CPU kernel."""
    if not hasattr(torch.ops._c10d_functional, "all_reduce"):
        return lambda: None

    def kernel(name: str, given: Any, op_name: str, *rest: Any) -> Any:
        group, inputs = rest[-1], given if isinstance(given, list) else [given]
        if isinstance(group, str):
            group = torch._C._distributed_c10d._resolve_process_group(group)
        op, scatter = getattr(_Op, op_name.upper()), name.startswith("reduce_scatter")
        if not is_guarded(group) or not (scatter or any(_differs(op, tensor) for tensor in inputs)):
            stock = getattr(torch.ops._c10d_functional, name).default
            return stock._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, given, op_name, *rest)
        if scatter:
            outputs = [tensor.new_empty(len(tensor) // group.size(), *tensor.shape[1:]) for tensor in inputs]
            reduce_scatter(group, outputs, inputs, [op]).wait()
        else:
            outputs = [tensor.new_empty(tensor.shape) for tensor in inputs]
            _run(group, [op], outputs, [([tensor], 0, output) for tensor, output in zip(inputs, outputs)]).wait()
        return outputs if isinstance(given, list) else outputs[0]

    library = torch.library.Library("_c10d_functional", "IMPL")
    for name in ("all_reduce", "all_reduce_coalesced", "reduce_scatter_tensor", "reduce_scatter_tensor_coalesced"):
        library.impl(name, functools.partial(kernel, name), "CPU")
    return library._destroy  # type: ignore[no-any-return]
