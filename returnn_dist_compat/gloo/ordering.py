"""NCCL runs a group's collectives in order. gloo has two threads, so two calls on the same memory would race.

A call waits only for those that it truly conflicts with, since any other wait could be a deadlock. Finding them
takes the same time however many calls are outstanding.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import threading
import weakref
from typing import TYPE_CHECKING, Iterable, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor
    from torch._C._distributed_c10d import Work
    from torch.futures import Future


class Access(NamedTuple):
    """The bytes that a call reads or writes. It holds no tensor."""

    start: int
    end: int
    writes: bool
    layout: tuple[tuple[int, int], ...] | None  # (count, step in bytes) for each dimension, unless it has no gaps


def accesses(written: Iterable[Tensor], read: Iterable[Tensor]) -> list[Access]:
    found = []
    for writes, tensors in ((True, written), (False, read)):
        for tensor in tensors:
            start, item = tensor.data_ptr(), tensor.element_size()
            length, layout = tensor.numel() * item, None
            if length and not tensor.is_contiguous():
                layout = (*((count, step * item) for count, step in zip(tensor.shape, tensor.stride())), (item, 1))
                length = sum((count - 1) * step for count, step in layout) + 1
            if length:
                found.append(Access(start, start + length, writes, layout))
    return found


def overlap(first: Access, second: Access) -> bool:
    if first.start >= second.end or second.start >= first.end:
        return False
    if first.layout is None and second.layout is None:
        return True
    import torch

    # Slices can interleave, as two columns of a matrix do. Mark the bytes of one, and look at those of the other.
    origin = min(first.start, second.start)
    marks = torch.zeros(max(first.end, second.end) - origin, dtype=torch.bool, device="cpu")
    marked, looked_at = (
        marks.as_strided(*zip(*(it.layout or [(it.end - it.start, 1)])), it.start - origin) for it in (first, second)
    )
    marked.fill_(True)
    return bool(looked_at.any())


class _Call:
    """Keeps the call's future, and with it the tensors, only for as long as torch would keep them."""

    def __init__(self, work: Work, touched: list[Access]) -> None:
        self.touched = touched
        self._future: Future | None = work.get_future()
        self._handle: weakref.ref[Work] | None = weakref.ref(work, self._handle_dropped)

    def _handle_dropped(self, _: object) -> None:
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


class _Region:
    """A range of memory that shares no byte with another region, and the calls that touch it."""

    def __init__(self, start: int, end: int) -> None:
        self.start, self.end = start, end
        self.writers: set[_Call] = set()
        self.readers: set[_Call] = set()


class Outstanding:
    """The calls of one group that may not be complete."""

    def __init__(self) -> None:
        # Most calls are complete before the next is issued, and so are never entered into the regions.
        self._newest: collections.deque[_Call] = collections.deque()
        self._calls: collections.deque[_Call] = collections.deque()
        self._starts: list[int] = []  # sorted, one for each region
        self._regions: list[_Region] = []
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        """Whether any call is left, once those at the front that are complete are forgotten."""
        if self._newest or self._calls:
            with self._lock:
                while self._newest:
                    self._enter(self._newest.popleft())
                while self._calls and self._calls[0].is_done():
                    self._forget(self._calls.popleft())
        return bool(self._calls)

    def add(self, work: Work, touched: list[Access]) -> None:
        try:
            call = _Call(work, touched)
        except RuntimeError:  # gloo's own reduce_scatter has no future. It has copied its input, and writes in wait().
            return
        self._newest.append(call)

    def wait_for_conflicts(self, touched: list[Access]) -> None:
        for access in touched if self else ():
            with self._lock:
                regions = self._regions[self._span(access)]
                rivals = [call for it in regions for call in (it.writers | it.readers if access.writes else it.writers)]
            for call in rivals:
                conflicts = (overlap(access, other) for other in call.touched if access.writes or other.writes)
                if not call.is_done() and any(conflicts):
                    call.wait()

    def wait_for_all(self) -> None:
        for call in list(self._calls) if self else ():
            call.wait()

    def _enter(self, call: _Call) -> None:
        if not call.is_done():
            self._calls.append(call)
            for access in call.touched:
                region = self._region_for(access)
                (region.writers if access.writes else region.readers).add(call)

    def _span(self, access: Access) -> slice:
        """The regions that `access` reaches into."""
        first = bisect.bisect_right(self._starts, access.start)
        if first and self._regions[first - 1].end > access.start:
            first -= 1
        return slice(first, bisect.bisect_left(self._starts, access.end))

    def _region_for(self, access: Access) -> _Region:
        span = self._span(access)
        region, *others = self._regions[span] or [_Region(access.start, access.end)]
        for other in others:
            region.writers |= other.writers
            region.readers |= other.readers
            region.end = other.end
        region.start, region.end = min(region.start, access.start), max(region.end, access.end)
        self._regions[span], self._starts[span] = [region], [region.start]
        return region

    def _forget(self, call: _Call) -> None:
        for access in call.touched:
            span = self._span(access)
            for region in self._regions[span]:  # one, or none if an earlier access has emptied it
                region.writers.discard(call)
                region.readers.discard(call)
                if not (region.writers or region.readers):
                    del self._regions[span], self._starts[span]
