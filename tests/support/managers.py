"""Real Sisyphus of several dates, on each Python of this machine."""

import functools
import os
import re
import subprocess
from pathlib import Path

import psutil
import pytest

from returnn_dist_compat.hooking.pythons import SUPPORTED

from . import ROOT, STAND_INS, checkout_of, find_python

DATES = {"2023": "adadf2c", "March 2024": "923a693", "September 2024": "c7de85e", "today": "HEAD"}
# The line for settings.py, as the README prints it.
IN_SETTINGS = re.search(r"```python\n(import sys;.*\n)", (ROOT / "README.md").read_text("utf-8"))[1]
# Python 3.14 cannot import stock Sisyphus without this line in settings.py.
EVENT_LOOP = "import asyncio; asyncio.set_event_loop(asyncio.new_event_loop())\n"
# For settings.py. Sisyphus does not say "All output calculated" if only its check at the exit finds
# the last output.
DONE = "No output is left to compute"
SAY_IF_DONE = f"""
def _say_if_done():
    from sisyphus import tk

    if tk.sis_graph.targets and not tk.sis_graph.active_targets:
        print({DONE!r})

import atexit, sys
if "m" in sys.argv:
    atexit.register(_say_if_done)
"""


@functools.lru_cache(None)
def pythons():
    """By version. MANAGER_PYTHONS names more, with colons, and they win."""
    given = filter(None, os.environ.get("MANAGER_PYTHONS", "").split(":"))
    found = filter(None, map(find_python, SUPPORTED))
    ask = "import sys; print('%d.%d' % sys.version_info[:2], end='')"
    return {
        subprocess.check_output([path, "-c", ask], text=True): path for path in [*found, *given]
    }


def python_of(version):
    return pythons().get(version) or pytest.skip(f"needs Python {version}")


def sisyphus_of(date, folder):
    """A checkout of that date, with psutil beside it, whose wheel serves every Python."""
    if date == "stand-in":
        return STAND_INS / "scheduler"
    root = checkout_of("SISYPHUS_ROOT") or pytest.skip(
        "needs SISYPHUS_ROOT, a git checkout of rwth-i6/sisyphus"
    )
    folder.mkdir()
    archive = subprocess.check_output(
        ["git", "-C", root, "archive", DATES[date], "sis", "sisyphus"]
    )
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "psutil").symlink_to(Path(psutil.__file__).parent)
    return folder
