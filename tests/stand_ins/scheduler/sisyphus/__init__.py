"""A STAND-IN for the parts of Sisyphus that the package touches. CI has only this.

The tests that run on it also run on the real Sisyphus, where SISYPHUS_ROOT is set.
"""

import sys

from . import global_settings  # isort: skip
from . import cleaner, graph, hash, job_path, toolkit
from .job import Job
from .task import Task

tk, gs = toolkit, global_settings
sys.path.append(f"{gs.BASE_DIR}/recipe")
__all__ = ["Job", "Task", "cleaner", "graph", "gs", "hash", "job_path", "tk"]
