"""The handle of a collective that has a last step of ours. It is built on a private class of torch."""

from __future__ import annotations

from typing import Any, Callable, Sequence

import torch
from torch._C._distributed_c10d import Work


class FinishingWork(Work):  # type: ignore[misc]
    """`finish` runs as soon as all `parts` are complete, so the result is there whether or not anyone waits."""

    def __init__(self, parts: Sequence[Work], outputs: list[torch.Tensor], finish: Callable[[], None]) -> None:
        super().__init__()
        self._parts, self._outputs = parts, outputs
        futures = [part.get_future() for part in parts]

        def complete(_: object) -> list[torch.Tensor]:
            for future in futures:
                future.value()  # raises if that part failed
            with torch.inference_mode():  # may write to any tensor, as a collective does
                finish()
            return outputs

        if any(output.is_cuda for output in outputs):  # here, so that `finish` runs on the caller's stream
            for part in parts:
                part.wait()
        self._future = (futures[0] if len(futures) == 1 else torch.futures.collect_all(futures)).then(complete)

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
    def method(self: FinishingWork, *args: Any, **kwargs: Any) -> object:
        answers = [getattr(part, name)(*args, **kwargs) for part in self._parts]
        return answers[0]

    # By this name pybind11 sees that a call comes from the override itself.
    method.__code__ = method.__code__.replace(co_name=name)
    return method


def _read_from_a_part(name: str) -> property:
    return property(lambda work: getattr(work._parts[0], name))


# The base class has no state of its own, so every other method that this torch has would answer for an empty call.
for _name in set(vars(Work)) - set(vars(FinishingWork)) - {"boxed", "unbox"}:
    if isinstance(vars(Work)[_name], property):
        setattr(FinishingWork, _name, _read_from_a_part(_name))
    elif not _name.startswith(("__", "_pybind")):
        setattr(FinishingWork, _name, _ask_the_parts(_name))
