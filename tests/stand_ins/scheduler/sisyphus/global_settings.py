import os

BASE_DIR = os.getcwd()
WORK_DIR = JOB_WORK_DIR = "work"
JOB_OUTPUT, JOB_SAVE, STATE_QUEUE = "output", "job.save", "queue"
