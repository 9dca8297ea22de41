"""Keep the package on in the processes that a job spawns, and where RETURNN restarts itself.

Nothing goes through the environment, so the other children of a job see what they see on stock.
"""

from __future__ import annotations

import os
import sys
from typing import Any

from . import record, report
from .patching import Function, Patches, until_uninstall

# Facts that a process passes on to the children that multiprocessing starts for it.
inherited: dict[str, Any] = {}

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(os.path.realpath(__file__)))
_IN_THE_CHILD = """
import importlib, os, sys
try:
    loaded = getattr(sys.modules.get("returnn_dist_compat"), "__file__", "")
    if os.path.dirname(os.path.realpath(loaded)) != folder:
        __import__("runpy").run_path(folder + "/_bootstrap.py")["switch_on"]()
    importlib.import_module("returnn_dist_compat.hooking.children").take_over(*state)
except Exception as error:
    sys.stderr.write(f"returnn_dist_compat: warning: a child runs without the fixes: {error}\\n")
"""


class _Activation:
    """Switches the package on when it is unpickled. It names only the standard library."""

    def __reduce__(self) -> tuple[object, ...]:
        state = record.is_on("any_program"), inherited, report.said
        return exec, (_IN_THE_CHILD, {"folder": _PACKAGE_FOLDER, "state": state})


def patch(spawn: Any, patches: Patches) -> None:
    """Add to what a spawned process reads first, before its main module and its arguments."""

    def get_preparation_data(original: Function, name: str) -> object:
        return {**original(name), "returnn_dist_compat": _Activation()}

    patches.wrap(spawn, "get_preparation_data", get_preparation_data)


def take_over(everywhere: bool, facts: dict[str, Any], said: set[str]) -> None:
    """Go on in a spawned process with the state of its parent."""
    inherited.update(facts)
    report.said.update(said)
    sys.modules["returnn_dist_compat"].install(everywhere)


def stay_on_at_a_restart(script: str, in_its_place: list[str]) -> None:
    """Lead RETURNN back through us when it starts its own script again.

    It does so by `os.exec*` to restart or to preload a library, and by `Popen` for its train
    process manager. `in_its_place` are the arguments that run `script` with the fixes.
    """
    import subprocess

    def led_back(words: Any) -> Any:
        if not isinstance(words, (list, tuple)) or list(words[:2]) != [sys.executable, script]:
            return words
        if not os.path.isfile(in_its_place[0]):
            report.warn(f"RETURNN starts again without the fixes, as {in_its_place[0]} is gone")
            return words
        return [words[0], *in_its_place, *words[2:]]

    def execute(original: Function, program: str, words: Any, *rest: Any, **more: Any) -> None:
        original(program, led_back(words), *rest, **more)

    def start(original: Function, process: Any, args: Any, *rest: Any, **options: Any) -> None:
        original(process, led_back(args), *rest, **options)
        process.args = args

    until_uninstall.wrap(os, "execv", execute)
    until_uninstall.wrap(os, "execve", execute)
    until_uninstall.wrap(subprocess.Popen, "__init__", start)
