"""Run a function in a forked child, where old pickles cannot touch the manager's jobs."""

from __future__ import annotations

import gc
import os
import pickle
import select
import signal
import warnings
from typing import Callable, TypeVar

from ...hooking.report import say

_SILENT_FOR = 20  # seconds, after which the user hears what the manager is waiting for
_Result = TypeVar("_Result")


def run_in_child(function: Callable[[], _Result]) -> _Result:
    """Return the function's result. Raises OSError if the child cannot start, or gives none."""
    reading, writing = os.pipe()
    with open(reading, "rb") as results:
        try:
            child = _fork(function, writing)
        finally:
            os.close(writing)
        try:
            if not select.select([results], [], [], _SILENT_FOR)[0]:
                say("is still comparing the graph with the old folders")
            content = results.read()
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        finally:
            _, status = os.waitpid(child, 0)
    if status != 0 or not content:
        raise ChildProcessError("the process that reads them has died")
    result: _Result = pickle.loads(content)
    return result


def _fork(function: Callable[[], object], pipe: int) -> int:
    """Return the child's process id. The child writes the pickled result to `pipe`, and ends."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python warns of a fork beside Sisyphus's idle threads
        child = os.fork()
    if child:
        return child
    try:
        gc.freeze()  # or a collection would copy the manager's memory
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in range(3):
            os.dup2(nowhere, stream)
        with open(pipe, "wb") as results:
            pickle.dump(function(), results)
        os._exit(0)
    finally:
        os._exit(1)
