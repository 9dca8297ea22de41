"""Lay random task files for many jobs, and print the state that Sisyphus gives each.

The queue holds a task, or does not, wherever the task's files leave that open.
"""

import json
import os
import random
import socket
import time

import arrays
from sisyphus import gs
from sisyphus.engine import EngineBase

LOGS = {
    "running": "",
    "killed": "",
    "ended": "Max resources: Run time: 1",
    "out of time": "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 1 DUE TO TIME LIMIT ***",
    "requeued": "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 1 DUE TO JOB REQUEUE ***",
}


class Queue(EngineBase):
    holds = {}

    def task_state(self, task, task_id):
        return self.holds.get((task._job._sis_id(), task.name(), task_id), gs.STATE_UNKNOWN)

    def reset_cache(self):
        pass


def write(job, name, text, age):
    with open(job._sis_path(name), "a") as file:
        file.write(text)
    os.utime(job._sis_path(name), (time.time() - age,) * 2)


def lay_task(dice, job, name, number):
    """Return whether the task was submitted again after its last attempt."""
    key = job._sis_id(), name, number
    how = dice.choice(["queued", "lost", "finished", "finished", *LOGS, "ended", "failed"])
    age = dice.choice([5, 5000, 5000, 5000])
    if how == "finished":
        write(job, f"finished.{name}.{number}", "", age)
    if how not in ("queued", "lost"):
        host = dice.choice([socket.gethostname(), "another"])
        pid = 1 if how == "running" else 2**30  # one that always lives, and one that never does
        write(job, f"log.{name}.{number}", LOGS.get(how, LOGS["ended"]), age)
        write(job, f"usage.{name}.{number}", repr({"host": host, "pid": pid}), age)
    if how == "failed" or (how == "finished" and dice.random() < 0.1):
        write(job, f"error.{name}.{number}", "", age)
    is_submitted_again = how in ("killed", "ended", "out of time") and dice.random() < 0.15
    if how == "running":
        Queue.holds[key] = gs.STATE_RUNNING
    elif how in ("queued", "requeued") or is_submitted_again:
        Queue.holds[key] = gs.STATE_QUEUE
    return is_submitted_again


def lay_job(dice, job):
    job._sis_setup_directory()
    name = dice.choice(["create_files", "run", "run", "run"])
    numbers = list(range(1, job.size + 1)) if name == "run" else [1]
    if name == "run":
        write(job, "finished.create_files.1", "", 9000)
    for _ in range(dice.choice([1, 1, 3, 4, 5])):
        entry = {"completed_fraction": dice.choice([None, None, None, 0.5])}
        write(job, f"submit_log.{name}", f"{numbers, entry}\n", 6000)
    for number in numbers:
        if lay_task(dice, job, name, number):
            write(job, f"submit_log.{name}", f"{[number], {}}\n", 1)
    if dice.random() < 0.03:
        write(job, "hold", "", 0)


states = {}
for seed in range(1000):
    dice = random.Random(seed)
    job = dice.choice([arrays.Resumes, arrays.CannotResume])(seed, dice.choice([1, 1, 2, 3]))
    lay_job(dice, job)
    states[job._sis_path()] = job._sis_state(Queue())
    if os.path.exists(job._sis_path("finished")) and seed % 2:  # which asking has just made
        os.unlink(job._sis_path("finished"))
print("STATES", json.dumps(states))
