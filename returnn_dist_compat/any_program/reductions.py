"""The reductions that gloo gets wrong, built from a plain all_reduce, which it gets right.

Whether we step in depends only on the operation and the dtype, so all ranks take the same path.
"""

from __future__ import annotations

from datetime import timedelta
from typing import Any, Callable, NamedTuple, Sequence

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Work

from ..hooking.patching import version_of
from .plan import Role


class FinishingWork(Work):  # type: ignore[misc]
    """A handle that runs `finish` once all `parts` are complete, even if nobody waits."""

    def __init__(
        self, parts: Sequence[Work], outputs: list[torch.Tensor], finish: Callable[[], None]
    ) -> None:
        super().__init__()
        self._parts = parts
        self._outputs = outputs
        futures = [part.get_future() for part in parts]

        def complete(_: object) -> list[torch.Tensor]:
            for future in futures:
                future.value()  # raises if that part failed
            with torch.inference_mode():  # may write to any tensor, as a collective does
                finish()
            return outputs

        # Wait here, so that `finish` runs on the caller's stream.
        if any(output.is_cuda for output in outputs):
            for part in parts:
                part.wait()
        if len(futures) == 1:
            self._future = futures[0].then(complete)
        else:
            self._future = torch.futures.collect_all(futures).then(complete)

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        for part in self._parts:
            part.wait(*args, **kwargs)
        self._future.wait()
        return True

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts) and self._future.done()

    def is_success(self) -> bool:
        return all(part.is_success() for part in self._parts)

    def get_future(self) -> torch.futures.Future:
        return self._future

    def result(self) -> list[torch.Tensor]:
        for part in self._parts:
            part.result()  # raises before it is complete
        return self._outputs


def _ask_the_parts(name: str) -> Callable[..., object]:
    """Return a method that calls its namesake on all parts, and gives the first's answer."""

    def method(self: FinishingWork, *args: Any, **kwargs: Any) -> object:
        answers = [getattr(part, name)(*args, **kwargs) for part in self._parts]
        return answers[0]

    # By this name pybind11 sees that a call comes from the override itself.
    method.__code__ = method.__code__.replace(co_name=name)
    return method


def _read_from_a_part(name: str) -> property:
    return property(lambda work: getattr(work._parts[0], name))


# The base class has no state of its own, so every other method that this torch has would answer for
# an empty call.
for _name in set(vars(Work)) - set(vars(FinishingWork)) - {"boxed", "unbox"}:
    if isinstance(vars(Work)[_name], property):
        setattr(FinishingWork, _name, _read_from_a_part(_name))
    elif not _name.startswith(("__", "_pybind")):
        setattr(FinishingWork, _name, _ask_the_parts(_name))


Op = dist.ReduceOp
_ALL_REDUCE = dist.ProcessGroup.allreduce  # taken before it is patched

# From which torch gloo has each of these, and gets it right.
_AVERAGES_FLOATS = version_of("torch") >= (2, 8)
_SCATTERS_SUMS_OF_TENSORS = version_of("torch") >= (2, 2)
_SCATTERS_SUMS_OF_LISTS = version_of("torch") >= (2, 8)
# Up to at least torch 2.8, gloo's reduce_scatter sums, whatever the operation.
_SCATTERS_ANY_REDUCTION = version_of("torch") >= (2, 11)


class Reduction(NamedTuple):
    """How to reduce, and over which ranks."""

    group: dist.ProcessGroup
    op: dist.ReduceOp
    timeout: timedelta | None = None


class _Piece(NamedTuple):
    """Reduce `source` over the ranks, and copy from the element `start` on into `target`."""

    source: torch.Tensor
    start: int
    target: torch.Tensor | None


def gloo_can_reduce(op: dist.ReduceOp, tensors: Sequence[torch.Tensor], role: Role) -> bool:
    """Say whether gloo's own reduction gives NCCL's result."""
    if op == Op.AVG:
        # It has none for integers. Unlike NCCL's, its own lets halves overflow, and counts as a
        # change for autograd.
        floats = all(tensor.is_floating_point() or tensor.is_complex() for tensor in tensors)
        return floats and _AVERAGES_FLOATS and role is Role.ASKED_FOR
    return not any(tensor.dtype is torch.bool for tensor in tensors)  # it adds True and True to 2


def gloo_can_scatter(
    op: dist.ReduceOp, tensors: Sequence[torch.Tensor], role: Role, from_list: bool
) -> bool:
    """Say whether gloo's own reduce_scatter gives NCCL's result."""
    has_it = _SCATTERS_SUMS_OF_LISTS if from_list else _SCATTERS_SUMS_OF_TENSORS
    is_right = (op == Op.SUM or _SCATTERS_ANY_REDUCTION) and gloo_can_reduce(op, tensors, role)
    # Unlike NCCL's, gloo's own writes nothing until wait().
    return bool(has_it and is_right and role is Role.ASKED_FOR)


def all_reduce(
    reduction: Reduction, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> FinishingWork:
    """Reduce each input into its output, on all ranks."""
    pieces = [_Piece(source, 0, target.data) for source, target in zip(inputs, outputs)]
    return _run(reduction, outputs, pieces)


def reduce(reduction: Reduction, tensors: list[torch.Tensor], root: int) -> FinishingWork:
    """Reduce the tensors in place on the root, and leave those of the other ranks."""
    if not 0 <= root < reduction.group.size():
        raise ValueError(f"reduce: there is no rank {root} in a group of {reduction.group.size()}")
    if root == reduction.group.rank():
        return all_reduce(reduction, tensors, tensors)
    return _run(reduction, tensors, [_Piece(tensor, 0, None) for tensor in tensors])


def reduce_scatter(
    reduction: Reduction, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
) -> FinishingWork:
    """Reduce the inputs, and give each rank its shard."""
    rank = reduction.group.rank()
    size = reduction.group.size()
    if len(inputs) == len(outputs):  # each input is cut into equal shards
        pairs = list(zip(inputs, outputs))
        if all(_holds(whole, size, shard) for whole, shard in pairs):
            pieces = [_Piece(whole, rank * shard.numel(), shard) for whole, shard in pairs]
            return _run(reduction, outputs, pieces)
    elif len(inputs) == size and len(outputs) == 1:  # one input for each rank
        if _holds(inputs[rank], 1, outputs[0]):
            pieces = [_Piece(source, 0, None) for source in inputs]
            pieces[rank] = _Piece(inputs[rank], 0, outputs[0])
            return _run(reduction, outputs, pieces)
    raise ValueError(
        f"reduce_scatter: the input {_shapes(inputs)} is not {size} shards like the output "
        f"{_shapes(outputs)}"
    )


def _holds(whole: torch.Tensor, count: int, shard: torch.Tensor) -> bool:
    """Say whether `whole` can be cut into `count` tensors like `shard`."""
    return bool(whole.numel() == count * shard.numel() and whole.dtype == shard.dtype)


def _shapes(tensors: list[torch.Tensor]) -> list[str]:
    return [f"{list(tensor.shape)} {tensor.dtype}" for tensor in tensors]


def _run(reduction: Reduction, outputs: list[torch.Tensor], pieces: list[_Piece]) -> FinishingWork:
    """Reduce a copy of each piece by gloo's all_reduce, and then write the results.

    A target that is a tensor's `data` is written with no change of version, as torch does.
    """
    group, op, timeout = reduction
    size = group.size()
    parts = []
    flats = []
    for piece in pieces:
        options = dist.AllreduceOptions()
        dtype, options.reduceOp = _as_gloo_can(piece.source.dtype, op)
        if timeout is not None:
            options.timeout = timeout
        flats.append(plain_copy(piece.source, dtype).view(-1))
        parts.append(_ALL_REDUCE(group, flats[-1:], options))

    def finish() -> None:
        for flat, (_, start, target) in zip(flats, pieces):
            if target is not None:
                result = flat[start : start + target.numel()].view(target.shape)
                if op == Op.AVG:
                    result = _divided(result, size)
                target.copy_(result)

    return FinishingWork(parts, outputs, finish)


def _as_gloo_can(dtype: torch.dtype, op: dist.ReduceOp) -> tuple[torch.dtype, dist.ReduceOp]:
    """Return a type and an operation that gloo gets right, and that lead to the same result."""
    if dtype is torch.bool:
        if op == Op.AVG:
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        if op == Op.SUM:
            return torch.uint8, Op.MAX
        return torch.uint8, op
    if op == Op.AVG:  # in a type that is wide enough for the sum
        if dtype.is_floating_point:
            return torch.promote_types(dtype, torch.float32), Op.SUM
        return torch.promote_types(dtype, torch.int64), Op.SUM
    return dtype, op


def _divided(total: torch.Tensor, size: int) -> torch.Tensor:
    """Turn a sum over the ranks into their average."""
    if total.is_floating_point() or total.is_complex():
        return total.div(size)
    return total.div(size, rounding_mode="trunc")  # as NCCL does


def plain_copy(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Return a contiguous copy that is unknown to autograd and to inference mode."""
    with torch.inference_mode(False), torch.no_grad():
        return torch.empty(tensor.shape, dtype=dtype, device=tensor.device).copy_(tensor)
