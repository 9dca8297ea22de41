"""What newer Pythons break."""

import inspect
import sys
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
