"""From torch 2.3 the functional collectives, which DTensor and compiled code use, reach gloo from C++.

So those that reduce get a CPU kernel of ours. It hands every call that it need not change to torch's own kernel.
All of this rests on private names of torch.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from ..hooking.patching import Undo
from . import reductions
from .plan import Role
from .reductions import Op, Reduction
from .state import accesses, states

_OPERATORS = (
    "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_ "
    "reduce_scatter_tensor reduce_scatter_tensor_out reduce_scatter_tensor_coalesced"
).split()


def register_kernels() -> Undo:
    names = [name for name in _OPERATORS if hasattr(torch.ops._c10d_functional, name)]
    if not (names and hasattr(c10d, "_resolve_process_group")):
        return lambda: None
    library = torch.library.Library("_c10d_functional", "IMPL")
    for name in names:
        library.impl(name, functools.partial(_kernel, name), "CPU")
    return library._destroy  # type: ignore[no-any-return]


def _kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    operator = getattr(torch.ops._c10d_functional, name).default
    given = {**dict(zip((argument.name for argument in operator._schema.arguments), args)), **kwargs}
    inputs = args[0] if isinstance(args[0], list) else [args[0]]
    group, op = _group(given["group_name"]), _op(given["reduce_op"])
    state = states.get(group) if group is not None else None
    if state is not None and state.role is not Role.LEFT_ALONE and op is not None and inputs:
        in_place = inputs if name.endswith("_") else [given["out"]] if "out" in given else []
        state.outstanding.wait_for_conflicts(accesses(in_place, inputs))
        if "group_size" in given:
            is_right = reductions.gloo_can_scatter(op, inputs, state.role, from_list=False)
        else:
            is_right = reductions.gloo_can_reduce(op, inputs, state.role)
        if not (is_right and all(tensor.is_contiguous() for tensor in in_place)):
            outputs = _reduce(Reduction(group, op), inputs, in_place, given.get("group_size"))
            return outputs if isinstance(args[0], list) else outputs[0]
    return operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)


def _reduce(
    reduction: Reduction, inputs: list[torch.Tensor], in_place: list[torch.Tensor], shards: int | None
) -> list[torch.Tensor]:
    if shards:
        outputs = in_place or [tensor.new_empty(len(tensor) // shards, *tensor.shape[1:]) for tensor in inputs]
        work = reductions.reduce_scatter(reduction, inputs, outputs)
    else:
        outputs = in_place or [tensor.new_empty(tensor.shape) for tensor in inputs]
        work = reductions.all_reduce(reduction, inputs, outputs)
    if hasattr(c10d, "_register_work"):  # from torch 2.5; `wait_tensor` then waits for it
        for output in outputs:
            c10d._register_work(output, work)
    else:
        work.wait()
    return outputs


def _group(given: Any) -> dist.ProcessGroup | None:
    """A name, or in newer torch the group itself. None leaves the call, and its error, to torch."""
    try:
        if isinstance(given, str):
            return c10d._resolve_process_group(given)
        return dist.ProcessGroup.unbox(given) if isinstance(given, torch.ScriptObject) else given
    except RuntimeError:
        return None


def _op(given: Any) -> dist.ReduceOp | None:
    """A name, or in newer torch the operation itself."""
    if isinstance(given, str):
        return Op.RedOpType.__members__.get(given.upper()) if given.islower() else None
    if isinstance(given, torch.ScriptObject):
        return Op.unbox(given)
    return given if isinstance(given, (Op, Op.RedOpType)) else None
