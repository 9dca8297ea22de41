"""What we know of each group: its role, and which of its calls are outstanding.

NCCL runs a group's collectives in order. gloo has two threads, so two calls on the same memory
would race. A call waits only for those that it truly conflicts with, since any other wait could be
a deadlock. Finding them takes a look at the calls on nearby memory, however many others are
outstanding.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import dataclasses
import threading
import weakref
from typing import Iterable, NamedTuple

import torch
from torch import Tensor
from torch._C._distributed_c10d import Work
from torch.futures import Future

from .plan import Role


class Access(NamedTuple):
    """The bytes that a call reads or writes. It holds no tensor."""

    start: int
    end: int
    writes: bool
    # (count, step in bytes) for each dimension, unless it has no gaps.
    layout: tuple[tuple[int, int], ...] | None


def accesses(written: Iterable[Tensor], read: Iterable[Tensor]) -> list[Access]:
    """Return the memory that a call with these tensors touches."""
    found = []
    for writes, tensors in ((True, written), (False, read)):
        for tensor in tensors:
            if tensor.numel():
                found.append(_access(tensor, writes))
    return found


def _access(tensor: Tensor, writes: bool) -> Access:
    start = tensor.data_ptr()
    item = tensor.element_size()
    if tensor.is_contiguous():
        return Access(start, start + tensor.numel() * item, writes, None)
    steps = [step * item for step in tensor.stride()]
    layout = (*zip(tensor.shape, steps), (item, 1))
    length = sum((count - 1) * step for count, step in layout) + 1
    return Access(start, start + length, writes, layout)


def overlap(first: Access, second: Access) -> bool:
    """Say whether two accesses share a byte."""
    if first.start >= second.end or second.start >= first.end:
        return False
    if first.layout is None and second.layout is None:
        return True
    # Slices can interleave, as two columns of a matrix do. Mark the bytes of one, and look at those
    # of the other.
    origin = min(first.start, second.start)
    marks = torch.zeros(max(first.end, second.end) - origin, dtype=torch.bool, device="cpu")
    _view(marks, first, origin).fill_(True)
    return bool(_view(marks, second, origin).any())


def _view(marks: Tensor, access: Access, origin: int) -> Tensor:
    """Return the marks of those bytes that an access touches."""
    if access.layout is None:
        return marks[access.start - origin : access.end - origin]
    counts, steps = zip(*access.layout)
    return marks.as_strided(counts, steps, access.start - origin)


class _Call:
    """An outstanding call. It holds its future and its tensors only as long as torch would."""

    def __init__(self, work: Work, touched: list[Access]) -> None:
        self.touched = touched
        self._future: Future | None = work.get_future()
        self._handle: weakref.ref[Work] | None = weakref.ref(work, self._handle_dropped)

    def _handle_dropped(self, _: object) -> None:
        """Let go of the future as soon as it is done, now that the program has dropped it."""
        future = self._future
        if future is not None and not self.is_done():
            future.add_done_callback(self._release)

    def _release(self, _: object = None) -> None:
        self._future = self._handle = None

    def is_done(self) -> bool:
        future = self._future
        if future is None or future.done():
            self._release()
        return self._future is None

    def wait(self) -> None:
        future = self._future
        if future is not None:
            with contextlib.suppress(RuntimeError):  # its own handle reports that
                future.wait()


class Outstanding:
    """The calls of one group that may not be complete."""

    def __init__(self) -> None:
        # Most calls are complete before the next is issued, and so never enter the index.
        self._newest: collections.deque[_Call] = collections.deque()
        self._calls: collections.deque[_Call] = collections.deque()
        self._index: list[tuple[int, int, _Call]] = []  # sorted by where an access starts
        self._longest = 0  # the bytes that any access in the index spans
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        """Whether any call is left, once those at the front that are complete are forgotten."""
        if self._newest or self._calls:
            with self._lock:
                while self._newest:
                    self._enter(self._newest.popleft())
                while self._calls and self._calls[0].is_done():
                    call = self._calls.popleft()
                    for access in call.touched:
                        del self._index[bisect.bisect_left(self._index, (access.start, id(call)))]
        return bool(self._calls)

    def add(self, work: Work, touched: list[Access]) -> None:
        """Note a call that was just issued."""
        # gloo's own reduce_scatter has no future. It has copied its input, and writes in wait().
        with contextlib.suppress(RuntimeError):
            self._newest.append(_Call(work, touched))

    def wait_for_conflicts(self, touched: list[Access]) -> None:
        """Wait for the calls that write what a new one touches, or read what it writes."""
        if not self:
            return
        for access in touched:
            with self._lock:
                first = bisect.bisect_left(self._index, (access.start - self._longest + 1,))
                nearby = self._index[first : bisect.bisect_left(self._index, (access.end,))]
            for _, _, call in nearby:
                conflicts = (
                    overlap(access, other)
                    for other in call.touched
                    if access.writes or other.writes
                )
                if not call.is_done() and any(conflicts):
                    call.wait()

    def wait_for_all(self) -> None:
        """Wait until no call is outstanding."""
        if self:
            for call in list(self._calls):
                call.wait()

    def _enter(self, call: _Call) -> None:
        """Put a call into the index, unless it is complete already."""
        if not self._calls:
            self._longest = 0
        if not call.is_done():
            self._calls.append(call)
            for access in call.touched:
                bisect.insort(self._index, (access.start, id(call), call))
                self._longest = max(self._longest, access.end - access.start)


@dataclasses.dataclass
class GroupState:
    """All that we keep for one group."""

    role: Role = Role.LEFT_ALONE
    open_files: int = 0  # those of a gloo that we have added
    outstanding: Outstanding = dataclasses.field(default_factory=Outstanding)


states: weakref.WeakKeyDictionary[object, GroupState] = weakref.WeakKeyDictionary()


def state_of(group: object) -> GroupState:
    """Return a group's state, which is new for a group that we have not seen."""
    return states.setdefault(group, GroupState())
