"""A setup on real Sisyphus and real i6_core, made from the example in `configs/sisyphus`."""

import gzip
import os
import shutil
import sys
import textwrap

from returnn_dist_compat.rescue.pickles import read_saved_job

from . import CONFIGS, OLD, PACKAGE, STAND_INS, TESTS, checkout_of, new_python, passed, release, run
from .managers import SAY_IF_DONE
from .training import checkout

SISYPHUS, I6_CORE = checkout_of("SISYPHUS_ROOT"), checkout_of("I6_CORE_ROOT")
IMPORT = "import returnn_dist_compat"
SET_UP = """
import sys
from sisyphus import tk
for job in tk.sis_graph.jobs():
    job._sis_setup_directory()
    job._sis_setup_directory(force=True)
assert "torch" not in sys.modules
"""


class Setup:
    """The manager's Python has nothing installed, and finds the package linked into `recipe/`."""

    def __init__(self, folder, interpreter, returnn=OLD, slurm=None):
        """The old RETURNN runs on the STAND-IN GPU host."""
        self.run = slurm.run if slurm else run
        self.folder, self.interpreter = shutil.copytree(CONFIGS / "sisyphus", folder), interpreter
        for name in ("recipe", "work"):
            (folder / name).mkdir()
        (folder / "recipe/i6_core").symlink_to(I6_CORE)
        (folder / "recipe/returnn_dist_compat").symlink_to(PACKAGE)
        checkout(folder / "returnn", release(returnn))
        if returnn == OLD:
            script = folder / "returnn/rnn.py"
            script.write_text(
                script.read_text().replace(
                    "    main()", "    __import__('stand_in').under_returnn(), main()"
                )
            )
            shutil.copy(STAND_INS / "stand_in.py", folder / "returnn")
        self.add_settings(SAY_IF_DONE)
        if slurm:
            self.add_settings((TESTS / "sisyphus/programs/slurm_settings.py").read_text())
        self.example = (folder / "config/__init__.py").read_text().replace(IMPORT, "")
        self.configure()

    def configure(self, before="", jobs="jobs = [training()]", after=""):
        body = [
            before,
            textwrap.dedent(jobs),
            "for n, job in enumerate(jobs): tk.register_output(str(n), job.out_learning_rates)",
            after,
        ]
        main = "\ndef main():\n" + textwrap.indent("\n".join(body), "    ") + "\n"
        (self.folder / "config/__init__.py").write_text(self.example + main)

    def sis(self, *arguments, env=None, **options):
        # i6_core runs black.
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        env = {"PYTHONDONTWRITEBYTECODE": 1, "PYTHONHASHSEED": 0, "PATH": path, **(env or {})}
        return self.run(
            [self.interpreter, SISYPHUS / "sis", *arguments], env, cwd=self.folder, **options
        )

    def script(self, code, env=None):
        # The console exits with 0 after an error.
        code = textwrap.dedent(code) + "\nprint('REACHED', 'THE END')"
        result = self.sis("console", "--script", "-c", f"exec({code!r}, {{}})", env=env)
        assert "REACHED THE END" in result.output, result.output[-2500:]
        return result

    def set_up(self, env=None):
        return self.script(SET_UP, env)

    def jobs(self):
        return sorted(path.parent for path in self.folder.glob("work/**/job.save"))

    def add_settings(self, text):
        with (self.folder / "settings.py").open("a") as settings:
            settings.write(text)

    def command(self, *arguments):
        return run(new_python("-m", "returnn_dist_compat", *arguments), cwd=self.folder)

    def listing(self):
        return passed(self.command("jobs")).output


def saved(job):
    return gzip.decompress((job / "job.save").read_bytes())


def is_hooked(job):
    return bool(read_saved_job(job).package)
