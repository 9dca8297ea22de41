"""What numpy 2 and newer Pythons break in Sisyphus."""

import functools
import sys
import traceback
from pathlib import Path
from typing import Any

from ..hooking import record
from ..hooking.patching import Function, Patches
from ..hooking.report import acted
from .numpy_reprs import PLAIN_NP, holds_numpy_scalars, numpy_1_repr


def patch_variables(module: Any, patches: Patches) -> None:
    """Write and read a `tk.Variable`, which goes through `repr` and `eval`, as under numpy 1."""
    patches.wrap(module.Variable, "set", _set)
    patches.wrap(module.Variable, "get", _get)


def _set(original: Function, variable: Any, value: object) -> object:
    """Write a variable with plain numbers, as under numpy 1."""
    if not variable.pickle and holds_numpy_scalars(value):
        acted("numpy_in_variables", f"{variable.get_path()} gets plain values for numpy's")
    with numpy_1_repr():
        return original(variable, value)


def _get(original: Function, variable: Any) -> object:
    """Read a variable, also one that numpy 2 has written as `np.float64(…)`."""
    try:
        return original(variable)
    except NameError as error:
        if variable.pickle or "'np'" not in str(error):
            raise
    names = {"np": PLAIN_NP, "nan": float("nan"), "inf": float("inf")}
    text = Path(variable.get_path()).read_text("utf-8")
    value = eval(text, names)  # Sisyphus has just evaluated the same text
    acted("numpy_in_variables", f"{variable.get_path()} was read with its numpy values")
    return value


def patch_event_loop(_: Any, patches: Patches) -> None:
    """Make the loop that Sisyphus asks for at its import, where asking would make none.

    That is so from Python 3.14, in any thread but the main one, and once IPython has unset it.
    """
    if "sisyphus.loader" not in sys.modules:
        import asyncio

        try:
            asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(asyncio.new_event_loop())
            if record.is_worker():  # the manager and the console have no job's log
                acted("event_loop", "Sisyphus has the event loop that it asks for")


def patch_stack_traces(_: Any, patches: Patches) -> None:
    """Let a job's stack trace be pickled, which from Python 3.14 holds code objects."""

    def without_code(frame: traceback.FrameSummary, protocol: int) -> object:
        acted("stack_traces", "jobs are saved with their stack traces, but without the code")
        rebuild = functools.partial(traceback.FrameSummary, lookup_line=False, line=frame.line)
        return rebuild, (frame.filename, frame.lineno, frame.name)

    if "_code" in traceback.FrameSummary.__slots__:
        patches.replace(traceback.FrameSummary, "__reduce_ex__", without_code)
