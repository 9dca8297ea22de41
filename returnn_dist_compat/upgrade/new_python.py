"""What newer Pythons break."""

import functools
import inspect
import multiprocessing
import sys
import traceback
from typing import Any

from ..hooking.patching import Function, Patches


def patch_tracebacks(module: Any, patches: Patches) -> None:
    """RETURNN's dataset workers have `better_exchook` format all tracebacks. Python 3.13 passes it `colorize`."""

    def replace_formatter(original: Function) -> None:
        format_tb = module.format_tb

        def without_colorize(*args: Any, colorize: bool = False, **kwargs: Any) -> object:
            return format_tb(*args, **kwargs)

        with Patches() as meanwhile:
            meanwhile.replace(module, "format_tb", without_colorize)
            original()

    if sys.version_info >= (3, 13) and "colorize" not in inspect.signature(module.format_tb).parameters:
        patches.wrap(module, "replace_traceback_format_tb", replace_formatter)


def patch_event_loop(_: Any, patches: Patches) -> None:
    """Sisyphus asks for the event loop while it is imported. From Python 3.14, asking no longer makes one."""
    if sys.version_info >= (3, 14) and "sisyphus.loader" not in sys.modules:
        import asyncio

        try:
            asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(asyncio.new_event_loop())


def patch_stack_traces(_: Any, patches: Patches) -> None:
    """With JOB_ADD_STACKTRACE_WITH_DEPTH a job holds FrameSummary objects, whose code cannot be pickled."""

    def without_code(frame: traceback.FrameSummary, protocol: int) -> object:
        rebuild = functools.partial(traceback.FrameSummary, lookup_line=False, line=frame.line)
        return rebuild, (frame.filename, frame.lineno, frame.name)

    if "_code" in traceback.FrameSummary.__slots__:
        patches.replace(traceback.FrameSummary, "__reduce_ex__", without_code)


def patch_data_loader(module: Any, patches: Patches) -> None:
    """Some RETURNN needs `fork` for its data workers, and leaves the choice to Python. 3.14 chooses `forkserver`."""

    def create_data_loader(original: Function, *args: Any, **kwargs: Any) -> object:
        loader = original(*args, **kwargs)
        has_chosen = getattr(loader, "multiprocessing_context", True) or not loader.num_workers
        if not has_chosen and multiprocessing.get_start_method() == "forkserver":
            loader.multiprocessing_context = "fork"
        return loader

    if sys.version_info >= (3, 14) and hasattr(module.Engine, "_create_data_loader"):
        patches.wrap(module.Engine, "_create_data_loader", create_data_loader)
