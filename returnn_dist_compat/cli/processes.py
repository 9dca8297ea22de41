"""The child processes of the doctor. Each writes a JSON report to the file that it gets as its first argument."""

from __future__ import annotations

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, Mapping, Sequence

_CLI = Path(__file__).resolve().parent
_LIMIT = 300  # seconds; importing torch from a cold network file system takes minutes


def trials(config: str | None) -> list[dict[str, Any]]:
    """The reports of trial.py with the hook, and without it."""
    switches = [{}, {"RETURNN_DIST_COMPAT": "0"}]
    return _run([str(_CLI / "trial.py")], [config] if config else [], switches)


def local_ranks(size: int, requested: str | None, device: str | None) -> dict[str, Any]:
    """The report of collective.py on `size` ranks: an error if any of them has one."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    shared.update(WORLD_SIZE=str(size), LOCAL_WORLD_SIZE=str(size))
    ranks = [{**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(size)]
    # Our own folder goes last, and only so that the package is found where it is not installed.
    code = "import runpy, sys; sys.path.append(sys.argv.pop(1)); runpy.run_module(sys.argv.pop(1), None, '__main__')"
    command = ["-c", code, str(_CLI.parent.parent), "returnn_dist_compat.cli.collective"]
    reports = _run(command, [json.dumps([requested, device])], ranks)
    return next((report for report in reports if "error" in report), reports[0])


def _run(command: list[str], arguments: list[str], environments: Sequence[Mapping[str, str]]) -> list[dict[str, Any]]:
    deadline = time.monotonic() + _LIMIT
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{index}.json") for index in range(len(environments))]
        children = [
            subprocess.Popen(
                [sys.executable, *command, str(file), *arguments],
                env={**os.environ, **environment},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            for file, environment in zip(files, environments)
        ]
        reports = []
        try:
            for child, file in zip(children, files):
                try:
                    child.wait(max(0, deadline - time.monotonic()))
                    reports.append(json.loads(file.read_text("ascii")))
                except subprocess.TimeoutExpired:
                    reports.append({"error": f"it did not end within {_LIMIT} seconds"})
                except (OSError, ValueError):
                    reports.append({"error": f"its process died with the exit status {child.returncode}"})
        finally:
            for child in children:
                child.kill()
                child.wait()
    return reports
