"""What the doctor runs with the job's Python: a config's start, or one rank of a real group."""

from __future__ import annotations

import json
import os
import signal
import stat
import sys
import threading

from ... import install, uninstall
from ...cluster import network
from . import collective, start
from .reports import reporting_errors, send
from .target import Target


def main(request: str) -> None:
    """Do the task that the doctor has passed as JSON, and end."""
    _end_with_the_doctor()
    task = json.loads(request)
    os.environ.update(task["environment"])
    if "returnn_dist_compat" in sys.modules:  # the stock trial runs under another name
        sys.modules["returnn_dist_compat"].uninstall()
    uninstall()
    install()
    if "target" in task:
        start.try_to_start(Target(**task["target"]))
    else:
        interface = os.environ.get(network.IFNAME)
        with reporting_errors():
            collective.sum_the_ranks(**task["arguments"])
        send(chose_an_interface=os.environ.get(network.IFNAME) != interface)
    send(is_complete=True)
    os._exit(0)  # without waiting for what the config or the group has started


def _end_with_the_doctor() -> None:
    """Kill this process and its children once the doctor's end of our input closes."""

    def wait(pipe: int) -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    # A wrapper may not have passed our pipe on.
    if os.name == "posix" and stat.S_ISFIFO(os.fstat(0).st_mode):
        threading.Thread(target=wait, args=[os.dup(0)], daemon=True).start()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
