import os

from . import global_settings


class Task:
    def __init__(self, start, **_):
        self._start = start

    def name(self):
        return self._start

    def run(self, task_id):
        os.chdir(self._job._sis_path("work"))
        try:
            getattr(self._job, self._start)()
        finally:
            os.chdir(global_settings.BASE_DIR)
