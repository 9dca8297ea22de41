"""What the package costs a Sisyphus manager, against one whose Python cannot find the package."""

import json
import shutil
import statistics

from support import new_python, passed, run
from support.forking import make_bare_python
from support.managers import IN_SETTINGS, sisyphus_of
from support.sisyphus import I6_CORE, SISYPHUS

from .figures import exact, instructions, not_run
from .of_setups import example_setup

# Each of the example's trainings has a second one after it. A change of LIBRARY moves them all.
GRAPH = """
def main():
    for number in range(int(os.environ["JOBS"]) // 2):
        settings = {"n": number, "norm": __import__("layers").NORM}
        first = training(settings=settings)
        second = training(settings={"after": first.out_learning_rates})
        first.add_alias(str(number))
        tk.register_output(str(number), second.out_learning_rates)
"""
FINISH = """
from sisyphus import manager, tk
for job in tk.sis_graph.jobs():
    job._sis_setup_directory()
    open(job._sis_path("finished"), "w").close()
manager.create_aliases(tk.sis_graph.jobs())
"""
# A process inherits the peak memory of the one that starts it. So a small one starts the command.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)
"""


def cost_of(command, **options):
    result = passed(run(new_python(METER, *command), timeout=1800, **options))
    return tuple(map(float, result.output.split()))


class FinishedSetup:
    def __init__(self, folder, jobs, date="today"):
        if not (SISYPHUS and I6_CORE):
            not_run("needs SISYPHUS_ROOT and I6_CORE_ROOT")
        self.folder, self.env = example_setup(folder / "setup"), {"JOBS": jobs}
        self.sis = [make_bare_python(folder / "python"), sisyphus_of(date, folder / "sis") / "sis"]
        config = self.folder / "config/__init__.py"
        config.write_text(config.read_text() + GRAPH)
        self._settings = (self.folder / "settings.py").read_text() + "SHOW_JOB_TARGETS = False\n"
        self.use("", "1.0")
        passed(self.run("console", "--script", "-c", f"exec({FINISH!r}, {{}})"))

    def use(self, line, version):
        """Write the line for settings.py, and install that version of a made-up library."""
        (self.folder / "settings.py").write_text(self._settings + line)
        libraries = self.folder.parent / "libraries"
        shutil.rmtree(libraries, ignore_errors=True)
        (libraries / "layers-1.dist-info").mkdir(parents=True)
        (libraries / "layers-1.dist-info/METADATA").write_text(f"Version: {version}\n")
        (libraries / "layers.py").write_text(f"NORM = {version!r}\n")
        self.env["PYTHONPATH"] = libraries

    def run(self, *arguments):
        return run([*self.sis, *arguments], self.env, cwd=self.folder, timeout=1800)

    def count(self):
        """Return the instructions of a start that follows another one."""
        assert "calculations are done" in self.run("m").output
        return instructions([*self.sis, "m"], self.env, self.folder)

    def cost(self):
        """Return a start's seconds on the CPU, and the megabytes of its largest process."""
        return cost_of([*self.sis, "m"], env=self.env, cwd=self.folder)

    def keep(self):
        command = new_python("-m", "returnn_dist_compat", "hashes")
        values = json.loads(passed(run([*command, "--json"], cwd=self.folder)).output)["values"]
        accepted = [f"--accept={value['id']}" for value in values]
        return passed(run([*command, "--keep", *accepted], cwd=self.folder)).output


def manager_start(folder):
    setup = FinishedSetup(folder, 600)
    stock = setup.count()
    print(f"a manager's start with 600 jobs takes {stock / 1e9:.1f}G instructions on stock")
    setup.use(IN_SETTINGS, "1.0")
    exact("  with the package", setup.count() / stock, 1.02, "x")
    setup.use(IN_SETTINGS, "2.0")
    setup.run("m")
    assert "Pinned 300 jobs" in setup.keep()
    exact("  with 300 pins", setup.count() / stock, 1.05, "x")


def moved_hashes(folder):
    """The start that finds that every job has moved, against a start on stock."""
    ours = {}
    for jobs in (600, 6000):
        (folder / str(jobs)).mkdir()
        setup = FinishedSetup(folder / str(jobs), jobs)
        setup.use(IN_SETTINGS, "1.0")
        setup.run("m")  # which leaves the record
        sides = []
        for line in ("", IN_SETTINGS):
            setup.use(line, "2.0")
            sides.append(list(map(statistics.median, zip(*(setup.cost() for _ in range(3))))))
        assert f"Pinned {jobs // 2} jobs" in setup.keep()
        (seconds, memory), (our_seconds, our_memory) = sides
        ours[jobs] = our_seconds
        print(
            f"{jobs} moved jobs: {our_seconds:.1f} s against {seconds:.1f} s of CPU, and "
            f"{our_memory:.0f} MB against {memory:.0f} MB in the largest process"
        )
    print(f"  ten times the jobs take {ours[6000] / ours[600]:.1f}x the time")
