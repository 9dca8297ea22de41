"""Step into the functional collectives, which DTensor and compiled code use.

From torch 2.3 they reach gloo from C++. So those that reduce get a CPU kernel of ours, which rests
on private names of torch, and hands on every call that it need not change.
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

_FUNCTIONAL = (
    "all_reduce all_reduce_ all_reduce_coalesced all_reduce_coalesced_ "
    "reduce_scatter_tensor reduce_scatter_tensor_out reduce_scatter_tensor_coalesced"
).split()


def register_kernels() -> Undo:
    """Register our CPU kernels, on a torch that has these operators."""
    names = [name for name in _FUNCTIONAL if hasattr(torch.ops._c10d_functional, name)]
    if not (names and hasattr(c10d, "_resolve_process_group")):
        return lambda: None
    library = torch.library.Library("_c10d_functional", "IMPL")
    for name in names:
        library.impl(name, functools.partial(_kernel, name), "CPU")
    return library._destroy  # type: ignore[no-any-return]


def _kernel(name: str, *args: Any, **kwargs: Any) -> Any:
    """Serve one functional collective on the CPU, or hand it on to torch's own kernel."""
    operator = getattr(torch.ops._c10d_functional, name).default
    parameters = [argument.name for argument in operator._schema.arguments]
    takes_a_list = isinstance(args[0], list)
    inputs = args[0] if takes_a_list else [args[0]]
    outputs = _start_own_reduction(name, inputs, {**dict(zip(parameters, args)), **kwargs})
    if outputs is None:
        return operator._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
    return outputs if takes_a_list else outputs[0]


def _start_own_reduction(
    name: str, inputs: list[torch.Tensor], given: dict[str, Any]
) -> list[torch.Tensor] | None:
    """Start a reduction of ours, and return its outputs. None leaves the call to torch."""
    group = _functional_group(given["group_name"])
    op = _functional_op(given["reduce_op"])
    if group is None or op is None or not inputs:
        return None
    state = states.get(group)
    if state is None or state.role is Role.LEFT_ALONE:
        return None
    if name.endswith("_"):
        in_place = inputs
    else:
        in_place = [given["out"]] if "out" in given else []
    state.outstanding.wait_for_conflicts(accesses(in_place, inputs))
    if "group_size" in given:
        is_right = reductions.gloo_can_scatter(op, inputs, state.role, from_list=False)
    else:
        is_right = reductions.gloo_can_reduce(op, inputs, state.role)
    if is_right and all(tensor.is_contiguous() for tensor in in_place):
        return None
    return _functional_reduce(Reduction(group, op), inputs, in_place, given.get("group_size"))


def _functional_reduce(
    reduction: Reduction,
    inputs: list[torch.Tensor],
    in_place: list[torch.Tensor],
    shards: int | None,
) -> list[torch.Tensor]:
    """Start the reduction, so that `wait_tensor` on any output waits for it."""
    outputs = in_place or [_new_output(tensor, shards) for tensor in inputs]
    if shards:
        work = reductions.reduce_scatter(reduction, inputs, outputs)
    else:
        work = reductions.all_reduce(reduction, inputs, outputs)
    if hasattr(c10d, "_register_work"):  # from torch 2.5; `wait_tensor` then waits for it
        for output in outputs:
            c10d._register_work(output, work)
    else:
        work.wait()
    return outputs


def _new_output(tensor: torch.Tensor, shards: int | None) -> torch.Tensor:
    """Return an empty tensor for the whole result, or for one of its shards."""
    if shards:
        return tensor.new_empty(len(tensor) // shards, *tensor.shape[1:])
    return tensor.new_empty(tensor.shape)


def _functional_group(given: Any) -> dist.ProcessGroup | None:
    """Return the group, given as a name or an object. None leaves any error to torch."""
    try:
        if isinstance(given, str):
            return c10d._resolve_process_group(given)
        if isinstance(given, torch.ScriptObject):
            return dist.ProcessGroup.unbox(given)
        return given
    except RuntimeError:
        return None


def _functional_op(given: Any) -> dist.ReduceOp | None:
    """Return the operation, given as a name or in newer torch as an object."""
    if isinstance(given, str) and given.islower():
        return Op.RedOpType.__members__.get(given.upper())
    if isinstance(given, torch.ScriptObject):
        return Op.unbox(given)
    if isinstance(given, (Op, Op.RedOpType)):
        return given
    return None
