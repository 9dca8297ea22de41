import os

from . import hash  # noqa: F401

BASE_DIR = os.getcwd()
WORK_DIR = JOB_WORK_DIR = "work"
JOB_OUTPUT, JOB_SAVE, STATE_QUEUE = "output", "job.save", "queue"

if os.path.exists("settings.py"):
    with open("settings.py") as _file:
        exec(_file.read())
