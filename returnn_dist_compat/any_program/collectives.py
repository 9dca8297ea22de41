"""Step into gloo's collectives.

Every function of torch.distributed ends in a method of `ProcessGroup`, which we patch.
"""

from __future__ import annotations

from typing import Any, Sequence

import torch
import torch.distributed as dist

from ..hooking.patching import Function, until_uninstall, version_of
from . import functional, reductions
from .plan import Role
from .reductions import FinishingWork, Op, Reduction
from .state import GroupState, accesses, state_of, states

# All of these write to their first argument, and read the others. Each torch has only some of them.
_ALL_REDUCE = ("allreduce", "allreduce_coalesced")
_REDUCE_SCATTER = (
    "reduce_scatter _reduce_scatter_base reduce_scatter_single "
    "reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced"
).split()
_MOVE = (
    "broadcast allgather _allgather_base all_gather_single allgather_coalesced "
    "allgather_into_tensor_coalesced all_gather_single_coalesced gather gather_single "
    "gather_into_tensor scatter alltoall alltoall_base all_to_all_single"
).split()
_POINT_TO_POINT = ("send", "recv", "recv_anysource")  # gloo gets these right, or refuses

# gloo's threads write to inference tensors outside inference mode, which torch refuses.
_INFERENCE_TENSORS_FAIL = version_of("torch") < (2, 6)
# Whether gloo serves CUDA in any group. While it does not, a CUDA call needs no look at its group.
_gloo_serves_cuda = False


def give_role(group: dist.ProcessGroup, role: Role) -> None:
    """Say what gloo is to a group, and patch the collectives once any group needs that."""
    global _gloo_serves_cuda
    _gloo_serves_cuda |= role is Role.IN_PLACE_OF_NCCL
    state_of(group).role = role
    if role is not Role.LEFT_ALONE:
        for name in (*_ALL_REDUCE, "reduce", *_REDUCE_SCATTER, *_MOVE, *_POINT_TO_POINT, "barrier"):
            if hasattr(dist.ProcessGroup, name):
                until_uninstall.replace(dist.ProcessGroup, name, _patched_method(name))
        until_uninstall.add("functional collectives", functional.register_kernels)


def _patched_method(name: str) -> Function:
    """Return a method of `ProcessGroup` that leaves NCCL's calls, and other groups, alone."""
    original = getattr(dist.ProcessGroup, name)

    def method(self: dist.ProcessGroup, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        while type(first) is list and first:
            first = first[0]
        is_cuda = getattr(first, "is_cuda", False)
        if is_cuda and not _gloo_serves_cuda:
            return original(self, *args, **kwargs)
        state = states.get(self)
        if state is None or state.role is Role.LEFT_ALONE:
            return original(self, *args, **kwargs)
        if is_cuda and state.role is not Role.IN_PLACE_OF_NCCL:
            return original(self, *args, **kwargs)
        if name == "allreduce" and _is_plain_all_reduce(args, kwargs) and not state.outstanding:
            work = original(self, *args)  # by far the most frequent call, so it takes a short cut
            if getattr(args[1], "asyncOp", True):
                state.outstanding.add(work, accesses(args[0], ()))
            return work
        return _on_gloo(name, original, self, state, args, kwargs)

    # By this name pybind11 sees that the call comes from a Python subclass's own method, and does
    # not call it again.
    method.__code__ = method.__code__.replace(co_name=name)
    return method


def _is_plain_all_reduce(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Say whether gloo gets this all_reduce of one CPU tensor right by itself."""
    if kwargs or tuple(map(type, args)) != (list, dist.AllreduceOptions):
        return False
    tensors, options = args
    if len(tensors) != 1 or type(tensors[0]) is not torch.Tensor:
        return False
    tensor = tensors[0]
    if tensor.layout is not torch.strided or not tensor.is_cpu or _is_mishandled(tensor):
        return False
    return tensor.dtype is not torch.bool and not options.reduceOp == Op.AVG


def _on_gloo(
    name: str,
    original: Function,
    group: dist.ProcessGroup,
    state: GroupState,
    args: Any,
    kwargs: dict[str, Any],
) -> Any:
    """Run a collective on gloo, in the order and with the result that NCCL would give."""
    if name == "barrier":
        state.outstanding.wait_for_all()
        return original(group, *args, **kwargs)
    keys = sorted(kwargs, key=_as_in_the_positional_form)
    values = [*args, *(kwargs[key] for key in keys)]
    outputs = _tensors(values[:1])
    inputs = _tensors(values[1:])
    is_plain = True
    for tensor in outputs + inputs:
        is_for_gloo = tensor.is_cpu or state.role is Role.IN_PLACE_OF_NCCL
        if tensor.layout is not torch.strided or not is_for_gloo:
            return original(group, *args, **kwargs)
        is_plain = is_plain and not _is_mishandled(tensor)

    only_reads = _only_reads(name, group, values)
    # Newer torch says so when it waits for the call at once.
    is_tracked = name not in _POINT_TO_POINT and getattr(values[-1], "asyncOp", True)
    touched = []
    if is_tracked or state.outstanding:
        if only_reads:
            touched = accesses([], outputs + inputs)
        else:
            touched = accesses(outputs, inputs)
        state.outstanding.wait_for_conflicts(touched)

    work = _start_own_reduction(name, group, state.role, values, outputs, inputs, is_plain)
    if work is None and name == "reduce" and only_reads:
        # gloo leaves partial sums in the tensors of the ranks other than the root.
        work = _on_copies(original, group, values, keys, copy_all=True, write_back=False)
    elif work is None and not is_plain and name not in _POINT_TO_POINT:
        work = _on_copies(original, group, values, keys, copy_all=False, write_back=not only_reads)
    elif work is None:
        work = original(group, *args, **kwargs)
    if is_tracked and work is not None:
        state.outstanding.add(work, touched)
    return work


def _as_in_the_positional_form(keyword: str) -> tuple[bool, bool]:
    """Sort the outputs first, and the inputs next."""
    return not keyword.startswith(("out", "tensor")), not keyword.startswith("in")


def _only_reads(name: str, group: dist.ProcessGroup, values: list[Any]) -> bool:
    """Say whether the call leaves even its first argument as it is on this rank."""
    if name == "broadcast":
        return bool(_root(values) == group.rank())
    if name == "reduce":
        return bool(_root(values) != group.rank())
    return name == "send"


def _start_own_reduction(
    name: str,
    group: dist.ProcessGroup,
    role: Role,
    values: list[Any],
    outputs: list[torch.Tensor],
    inputs: list[torch.Tensor],
    is_plain: bool,
) -> FinishingWork | None:
    """Start a reduction of ours. Return None where gloo's own call is right."""
    scatters = name in _REDUCE_SCATTER
    if not outputs or name not in (*_ALL_REDUCE, "reduce", *_REDUCE_SCATTER):
        return None
    op = _op(values)
    if scatters:
        # Ours sends what gloo's own sends, so a rank with a strided tensor may take it alone.
        from_list = name == "reduce_scatter"
        if is_plain and reductions.gloo_can_scatter(op, outputs, role, from_list):
            return None
    elif reductions.gloo_can_reduce(op, outputs, role):
        return None
    reduction = Reduction(group, op, getattr(values[-1], "timeout", None))
    if scatters:
        return reductions.reduce_scatter(reduction, inputs, outputs)
    if name == "reduce":
        return reductions.reduce(reduction, outputs, _root(values))
    return reductions.all_reduce(reduction, outputs, outputs)


def _on_copies(
    original: Function,
    group: dist.ProcessGroup,
    values: list[Any],
    keys: list[str],
    copy_all: bool,
    write_back: bool,
) -> FinishingWork:
    """Run gloo's own call, on a copy of each tensor that it would mishandle.

    The last `values` belong to `keys`.
    """

    def staged(value: Any) -> Any:
        if isinstance(value, (list, tuple)):
            return [staged(item) for item in value]
        if isinstance(value, torch.Tensor) and (copy_all or _is_mishandled(value)):
            return reductions.plain_copy(value, value.dtype)
        return value

    used = staged(values)
    positional = len(values) - len(keys)
    outputs = _tensors(values[:1])
    copies = []
    for output, copy in zip(outputs, _tensors(used[:1])):
        if write_back and copy is not output:
            copies.append((output, copy, copy._version))
    work = original(group, *used[:positional], **dict(zip(keys, used[positional:])))

    def finish() -> None:
        for output, copy, version in copies:
            if copy._version == version:  # autograd sees a change only if gloo's call shows one
                output.data.copy_(copy)
            else:
                output.copy_(copy)

    return FinishingWork([work], outputs, finish)


def _is_mishandled(tensor: torch.Tensor) -> bool:
    """Say whether gloo needs a copy. It ignores strides, and would touch other memory."""
    return not tensor.is_contiguous() or (_INFERENCE_TENSORS_FAIL and tensor.is_inference())


def _tensors(values: Sequence[object]) -> list[torch.Tensor]:
    """Return the tensors among the values, also those inside lists."""
    found = []
    for value in values:
        if type(value) in (list, tuple):
            found += _tensors(value)  # type: ignore[arg-type]
        elif isinstance(value, torch.Tensor):
            found.append(value)
    return found


def _op(values: Sequence[object]) -> dist.ReduceOp:
    """Return the operation of a call, from its options or from an argument of its own."""
    for value in values[1:]:
        op = getattr(value, "reduceOp", value)
        if type(op) in (Op, Op.RedOpType):
            return op
    return Op.SUM


def _root(values: Sequence[object]) -> int:
    """Return the root rank of a call, from its options or from a bare number."""
    for value in values[1:]:
        root = getattr(value, "rootRank", value)
        if isinstance(root, int):
            return root
    return 0
