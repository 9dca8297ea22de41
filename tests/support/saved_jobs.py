"""One job at a time, from a manager to its worker: on the STAND-IN Sisyphus, or the real one."""

import os
import re
import shutil
import textwrap

from . import CONFIGS, NEW, ROOT, TESTS, passed, release, run
from .training import checkout

IMPORT = "import returnn_dist_compat"
_RECIPES = TESTS / "sisyphus/programs"
_PRELUDE = """
import os, sys, own_jobs
from sisyphus import tk
root, python = tk.Path(sys.argv[1]), sys.argv[2]
"""
_SET_UP = "job._sis_setup_directory(); print('JOB', job._sis_path())"
_SETTINGS = (CONFIGS / "sisyphus/settings.py").read_text() + "USE_VERBOSE_TRACEBACK = False\n"
# For `Setup.manager`: a restarted manager finds the job in the queue.
IN_THE_QUEUE = """
from multiprocessing.pool import ThreadPool
from sisyphus.manager import Manager
manager = Manager.__new__(Manager)
vars(manager).update(jobs={"queue": [job]}, interactive=False, thread_pool=ThreadPool(1))
manager.run_jobs()
job._sis_setup_directory = lambda: None
"""


class Setup:
    """Neither the manager's Python nor the job's has the package installed."""

    def __init__(self, folder, sisyphus, interpreter, root):
        self.folder, self.sisyphus, self.root = folder, sisyphus, root
        self.manager_python = self.job_python = interpreter
        self.package_parent = ROOT
        (folder / "work").mkdir(parents=True)
        (folder / "settings.py").write_text(_SETTINGS)

    def _path(self, *more):
        return {"PYTHONPATH": os.pathsep.join(map(str, [_RECIPES, self.sisyphus, *more]))}

    def manager(self, code, env=None, first=IMPORT):
        """Run `code`, and set up the `job` that it defines. Return the job's folder."""
        code = "\n".join([first, _PRELUDE, textwrap.dedent(code), _SET_UP])
        command = [self.manager_python, "-c", code, self.root, self.job_python]
        env = {**self._path(self.package_parent), **(env or {})}
        self.output = passed(run(command, env, cwd=self.folder)).output
        return self.folder / re.search("JOB (.*)", self.output)[1]

    def worker(self, job, task="run", by=(), on=None):
        """`by` is a launcher's command, and `on` a Slurm cluster."""
        arguments = ["worker", "--engine", "short", job.relative_to(self.folder), task, "1"]
        command = [*by, self.manager_python, self.sisyphus / "sis", *arguments]
        result = (on.run if on else run)(command, self._path(), cwd=self.folder)
        if (job / f"error.{task}.1").exists():
            return result._replace(code=1)
        return result

    def state(self, job):
        """What the RETURNN of a `reporting_root` says of the package."""
        return re.search("STATE (.*)", passed(self.worker(job)).output)[1]

    def inodes(self):
        return {path for path in self.folder.rglob("*") if "__pycache__" not in path.parts}


def reporting_root(folder):
    checkout(folder, release(NEW))
    for script in ("rnn.py", "tools/hdf_dump.py", "tools/my_own.py"):
        shutil.copy(_RECIPES / "report_state.py", folder / script)
    return folder
