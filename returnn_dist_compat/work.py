"""The handle of a collective that has a last step of ours."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch._C._distributed_c10d import Work as TorchWork


class Work(TorchWork):  # type: ignore[misc]
    """`finish` runs as soon as all `parts` are complete, so the result is there whether or not anyone waits."""

    def __init__(self, parts: list[Any], outputs: list[Any], finish: Callable[[], object] | None) -> None:
        super().__init__()
        self._parts, self._outputs, self._future = parts, outputs, None
        self.forget: Callable[[Work], object] = lambda work: None
        if finish is None:
            return

        def complete(_: object) -> list[Any]:
            for future in futures:
                future.value()  # raises if that part failed
            with torch.inference_mode():  # may write to any tensor, as a collective does
                finish()
            return outputs

        futures = [part.get_future() for part in parts]
        if any(output.is_cuda for output in outputs):  # here, so that `finish` runs on the caller's stream
            for part in parts:
                part.wait()
        self._future = torch.futures.collect_all(futures).then(complete)

    def wait(self, *args: Any, **kwargs: Any) -> bool:
        self.forget(self)
        for part in self._parts:
            part.wait(*args, **kwargs)
        if self._future is not None:
            self._future.wait()
        return True

    def is_completed(self) -> bool:
        return bool(self._parts[0].is_completed() if self._future is None else self._future.done())

    def get_future(self) -> Any:
        return self._parts[0].get_future() if self._future is None else self._future

    def result(self) -> list[Any]:
        return self._outputs
