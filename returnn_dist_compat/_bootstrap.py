"""Switches the package on in a Python that lacks it, or that has another copy.

launch.py, a job's entry script, `job.save` and spawned processes call `switch_on`. torchrun and the
doctor's children run this file: `python _bootstrap.py NAME MODULE ARGUMENTS` imports the package as
NAME, and calls `main` of that module of it.
"""

from __future__ import annotations

import importlib.util
import os
import sys
import zlib

PACKAGE_FOLDER = os.path.dirname(os.path.realpath(__file__))


def switch_on(name: str = "returnn_dist_compat") -> None:
    """Import the package from this folder, without touching sys.path. A damaged copy raises."""
    if is_copy(PACKAGE_FOLDER) and not is_whole_copy(PACKAGE_FOLDER):
        raise OSError(f"files are missing or changed in {PACKAGE_FOLDER}")
    if name in sys.modules:
        sys.modules[name].uninstall()
        for module in list(sys.modules):
            if module.partition(".")[0] == name:
                del sys.modules[module]
    spec = importlib.util.spec_from_file_location(name, os.path.join(PACKAGE_FOLDER, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def switch_on_for_script(script: str, in_its_place: list[str]) -> None:
    """Switch on in a process that is about to run `script`, and wherever that starts itself again.

    `in_its_place` are the arguments that have led Python here, and not to the script itself.
    """
    switch_on()
    package = sys.modules["returnn_dist_compat"]
    if package.is_installed():
        package._open_the_gate()
        children = importlib.import_module("returnn_dist_compat.hooking.children")
        children.stay_on_at_a_restart(script, in_its_place)


def is_copy(folder: str) -> bool:
    """Say whether the package in this folder is a copy for jobs, in a setup's work folder."""
    return os.path.dirname(os.path.dirname(folder)).endswith(".dist_compat")


def is_whole_copy(folder: str) -> bool:
    """Compare a copy's files with the checksum in its name. Every job does, so it opens none."""
    sizes = {name: os.path.getsize(f"{folder}/{name}") for name in source_names(folder)}
    return os.path.dirname(folder).endswith(checksum_of_sizes(sizes))


def source_names(folder: str) -> list[str]:
    """Return the paths of a package's source files, from inside it."""
    found = []
    for above, subfolders, names in os.walk(folder):
        subfolders[:] = set(subfolders) - {"__pycache__"}
        found += [f"{above}/{name}" for name in names if name.endswith(".py") and name[0] != "."]
    return sorted(path[len(folder) + 1 :].replace(os.sep, "/") for path in found)


def checksum_of_sizes(sizes: dict[str, int]) -> str:
    """Return a text that changes when a file is missing or cut off."""
    return f"{zlib.crc32(ascii(sorted(sizes.items())).encode()):08x}"


if __name__ == "__main__":
    if sys.path and os.path.realpath(sys.path[0]) == PACKAGE_FOLDER:
        sys.path[0] = os.getcwd()  # as with -m
    switch_on(sys.argv[1])
    importlib.import_module(f"{sys.argv[1]}.{sys.argv[2]}").main(*sys.argv[3:])
