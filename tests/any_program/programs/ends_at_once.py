"""Ends while a thread of gloo still has Python code to run, as on a busy host.

Arguments: "gpu" or "cpu", a backend.
"""

import atexit
import contextlib
import os
import signal
import sys
import threading
import time

import stand_in
import torch
import torch.distributed as dist

gate = threading.Lock()  # gloo's thread waits here, until our pause or Python's shutdown begins
gate.acquire()
started, finished = threading.Event(), threading.Event()


class SlowShutdown:
    """Holds Python in its shutdown until gloo's thread has asked for the GIL."""

    def __del__(self, gate=gate, sleep=time.sleep):
        if gate.locked():
            gate.release()
            sleep(1)


def pause(seconds, sleep=time.sleep):
    """Stands for `time.sleep` at the exit, and lets the pause last for gloo's last step."""
    gate.release()
    finished.wait()
    sleep(seconds)


def last_step(_):
    started.set()
    with gate:
        finished.set()


with stand_in.gpu_host() if sys.argv[1] == "gpu" else contextlib.nullcontext():
    dist.init_process_group(sys.argv[2])
store = dist.distributed_c10d._get_default_store()
if dist.get_rank() == 1:
    store.wait(["go"])
    dist.all_reduce(torch.ones(1))
    os._exit(0)

atexit.register(setattr, time, "sleep", pause)  # registered last, so it runs first
dist.all_reduce(torch.ones(1), async_op=True).get_future().then(last_step)
sys.slow_shutdown = SlowShutdown()
store.set("go", "")
started.wait()
signal.alarm(20)  # ends a shutdown that hangs
