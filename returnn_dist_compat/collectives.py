"""Make gloo give NCCL's results, in the groups where a program asked for NCCL.

The patches sit on the methods of `ProcessGroup`, which every function of torch.distributed ends in, however it
was imported. docs/other-programs.md lists the differences, and the versions that have them.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Callable, Iterator, Sequence

import torch
import torch.distributed as dist

from . import reductions
from ._patching import replace, until_uninstall
from .host import torch_version
from .work import Work

_REDUCERS = {
    **dict.fromkeys(["allreduce", "allreduce_coalesced"], reductions.all_reduce),
    "reduce": reductions.reduce,
    **dict.fromkeys(
        "reduce_scatter _reduce_scatter_base reduce_scatter_single "
        "reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced".split(),
        reductions.reduce_scatter,
    ),
}
# These write to their first argument, and read the others.
_MOVERS = (
    "broadcast allgather _allgather_base all_gather_single allgather_coalesced allgather_into_tensor_coalesced "
    "all_gather_single_coalesced gather gather_single gather_into_tensor scatter "
    "alltoall alltoall_base all_to_all_single"
).split()
_IN_ORDER_ONLY = ("send", "recv", "barrier")  # gloo gets these right, or refuses

# For each guarded group, its collectives that nobody has waited for, with the memory that they touch.
_running: weakref.WeakKeyDictionary[Any, dict[Work, set[int]]] = weakref.WeakKeyDictionary()
_cuda_on_gloo: weakref.WeakSet[Any] = weakref.WeakSet()
_any_cuda_on_gloo = False  # spares CUDA collectives the lookup
_INFERENCE_TENSORS_FAIL = torch_version() < (2, 6)  # gloo's threads write to them outside inference mode


def guard(group: Any, cuda_too: bool = False) -> None:
    """Look after the group's CPU tensors, or after all its tensors where gloo has replaced NCCL."""
    global _any_cuda_on_gloo
    _running.setdefault(group, {})
    if cuda_too:
        _cuda_on_gloo.add(group)
        _any_cuda_on_gloo = True
    for name in (*_REDUCERS, *_MOVERS, *_IN_ORDER_ONLY):
        if hasattr(dist.ProcessGroup, name):
            until_uninstall(dist.ProcessGroup, name, lambda name=name: _patch_method(name))  # type: ignore[misc]
    until_uninstall(torch.ops, "_c10d_functional", lambda: reductions.patch_functional(is_guarded))


def is_guarded(group: Any) -> bool:
    return group in _running


def _patch_method(name: str) -> Callable[[], None]:
    original = getattr(dist.ProcessGroup, name)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        while type(first) is list and first:
            first = first[0]
        if (getattr(first, "is_cuda", False) and not _any_cuda_on_gloo) or self not in _running:
            return original(self, *args, **kwargs)
        return _on_gloo(name, original, self, args, kwargs)

    # By this name pybind11 sees that the call comes from a Python subclass's own method, and does not call it again.
    method.__code__ = method.__code__.replace(co_name=name)
    return replace(dist.ProcessGroup, name, method)


def _on_gloo(name: str, original: Any, group: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    keys = sorted(kwargs, key=lambda key: (not key.startswith(("out", "tensor")), not key.startswith("in")))
    values = [*args, *(kwargs[key] for key in keys)]  # outputs first, as in the positional form
    tensors = list(_tensors(values))
    if not all(tensor.layout is torch.strided and (tensor.is_cpu or group in _cuda_on_gloo) for tensor in tensors):
        return original(group, *args, **kwargs)

    # NCCL runs a group's collectives in order. gloo has two threads, so two that share memory would race.
    running, memory = _running[group], {tensor.untyped_storage().data_ptr() for tensor in tensors}
    for earlier, its_memory in list(running.items()):
        if name == "barrier" or its_memory & memory or earlier.is_completed():
            with contextlib.suppress(RuntimeError):  # its own handle reports that
                earlier.wait()
    if name in _IN_ORDER_ONLY:
        return original(group, *args, **kwargs)

    outputs = list(_tensors(values[0]))
    work = _REDUCERS[name](group, outputs, tensors[len(outputs) :], values) if name in _REDUCERS else None
    if work is None:
        staged = _staged(values)
        started = original(group, *staged[: len(args)], **dict(zip(keys, staged[len(args) :])))
        copies = [(output, used) for output, used in zip(outputs, _tensors(staged[0])) if used is not output]
        work = Work([started], outputs, (lambda: [output.copy_(used) for output, used in copies]) if copies else None)
    running[work] = memory
    work.forget = lambda done: running.pop(done, None)
    return work


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)


def _staged(value: Any) -> Any:
    """With a copy for each tensor that gloo mishandles. It ignores strides, and so reads and writes other memory."""
    if isinstance(value, (list, tuple)):
        return [_staged(item) for item in value]
    if isinstance(value, torch.Tensor) and (
        not value.is_contiguous() or (_INFERENCE_TENSORS_FAIL and value.is_inference())
    ):
        with torch.inference_mode(False), torch.no_grad():
            return torch.empty(value.shape, dtype=value.dtype, device=value.device).copy_(value)
    return value
