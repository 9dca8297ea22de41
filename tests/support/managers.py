"""Real Sisyphus of several dates, on each Python of this machine."""

import functools
import os
import subprocess
from pathlib import Path

import psutil
import pytest

from . import STAND_INS, checkout_of, find_python

DATES = {"2023": "adadf2c", "March 2024": "923a693", "September 2024": "c7de85e", "today": "HEAD"}
# Python 3.14 cannot import stock Sisyphus without this line in settings.py.
EVENT_LOOP = "import asyncio; asyncio.set_event_loop(asyncio.new_event_loop())\n"


@functools.lru_cache(None)
def pythons():
    """By version. MANAGER_PYTHONS names more, with colons, and they win."""
    given = filter(None, os.environ.get("MANAGER_PYTHONS", "").split(":"))
    found = filter(None, (find_python(f"3.{minor}") for minor in range(8, 16)))
    ask = "import sys; print('%d.%d' % sys.version_info[:2], end='')"
    return {subprocess.check_output([path, "-c", ask], text=True): path for path in [*found, *given]}


def python_of(version):
    return pythons().get(version) or pytest.skip(f"needs Python {version}")


def has_finished(setup, output):
    """With this output, the manager has ended and no job is left. Which last words it has depends on timing."""
    jobs = [path.parent for path in setup.folder.glob("work/**/job.save")]
    has_ended = "All output calculated" in output or "There is nothing I can do" in output
    return has_ended and bool(jobs) and all((job / "finished").exists() for job in jobs)


def sisyphus_of(date, folder):
    """A checkout of that date, with psutil beside it, whose wheel serves every Python."""
    if date == "stand-in":
        return STAND_INS / "scheduler"
    root = checkout_of("SISYPHUS_ROOT") or pytest.skip("needs SISYPHUS_ROOT, a git checkout of rwth-i6/sisyphus")
    folder.mkdir()
    archive = subprocess.check_output(["git", "-C", root, "archive", DATES[date], "sis", "sisyphus"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    (folder / "psutil").symlink_to(Path(psutil.__file__).parent)
    return folder
