"""What the package costs a Sisyphus setup, and how long `jobs` takes to read one."""

import functools
import gzip
import itertools
import shutil
import time
from pathlib import Path

from support import (
    CONFIGS,
    NEW,
    PACKAGE,
    TESTS,
    new_python,
    passed,
    python,
    release,
    run,
)
from support.forking import make_bare_python
from support.job_folders import CURED, IN_A_RECIPE, failure, make_job, submissions
from support.managers import IN_SETTINGS
from support.sisyphus import I6_CORE, IMPORT, SISYPHUS, Setup
from support.training import checkout

from .figures import compare, exact, instructions, not_run, take_turns

MANAGER = Path(__file__).with_name("manager.py")


def example_setup(folder):
    """With the package linked into `recipe/`, and not yet imported."""
    if not (SISYPHUS and I6_CORE):
        not_run("needs SISYPHUS_ROOT and I6_CORE_ROOT")
    setup = shutil.copytree(CONFIGS / "sisyphus", folder)
    (setup / "recipe").mkdir()
    (setup / "recipe/i6_core").symlink_to(I6_CORE)
    (setup / "recipe/returnn_dist_compat").symlink_to(PACKAGE)
    config = setup / "config/__init__.py"
    config.write_text(config.read_text().replace(IMPORT, ""))
    checkout(setup / "returnn", release(NEW))
    return setup


def worker(folder):
    """Measure an idle job with a `returnn_root`, with the import in a config and in settings.py."""
    SISYPHUS and I6_CORE or not_run("needs SISYPHUS_ROOT and I6_CORE_ROOT")
    counts, python = {}, make_bare_python(folder / "python")
    for name, in_config, in_settings in [
        ("stock", "", ""),
        ("first", IMPORT, ""),
        ("again", "", IN_SETTINGS),
    ]:
        setup = Setup(folder / name, python, NEW)
        setup.add_settings(
            f"WAIT_PERIOD_JOB_FS_SYNC = WAIT_PERIOD_MTIME_OF_INPUTS = 0\n{in_settings}"
        )
        shutil.copy(TESTS / "sisyphus/programs/everyday_jobs.py", setup.folder / "recipe")
        job = (
            "import everyday_jobs; job = "
            "everyday_jobs.ListsModules(returnn_root=tk.Path(os.path.abspath('returnn')))"
        )
        setup.configure(in_config, f"jobs = []; {job}; tk.register_output('out', job.out)")
        setup.set_up()
        (job,) = setup.jobs()
        command = [python, SISYPHUS / "sis", "worker", job.relative_to(setup.folder), "run", "1"]
        passed(run(command, cwd=setup.folder))  # leaves the bytecode
        (job / "finished.run.1").unlink()
        counts[name] = instructions(command, {}, setup.folder)
        assert (job / "finished.run.1").exists()
    print(f"a worker takes {counts['stock'] / 1e6:.0f}M instructions on stock")
    exact("  with the import in the config", counts["first"] / counts["stock"], 1.05, "x")
    exact("  with the import in settings.py", counts["again"] / counts["stock"], 1.05, "x")


def job_folders(folder):
    bare_python, numbers = make_bare_python(folder / "python"), itertools.count()

    def set_up(package):
        setup = example_setup(folder / str(next(numbers)))
        output = passed(run([bare_python, MANAGER, SISYPHUS, "300", package], cwd=setup)).output
        return float(output.partition("MILLISECONDS")[2]), setup

    def usage(setup, is_shared):
        paths = [it for it in setup.glob("work/**/*") if (".dist_compat" in it.parts) == is_shared]
        return len(paths), sum(path.lstat().st_blocks for path in paths) / 2

    sides = take_turns({it: functools.partial(set_up, it) for it in ("with", "without")}, 5)
    ours, stock = (usage(side[0][1], is_shared=False) for side in sides)
    exact("a job's folder, more inodes", (ours[0] - stock[0]) / 300, 0)
    exact("a job's folder, more space", (ours[1] - stock[1]) / 300, 4, " KB")
    print("  once for each setup: {} inodes, {:.0f} KB".format(*usage(sides[0][0][1], True)))
    compare("setting up a job", *([time for time, _ in side] for side in sides), "ms")


def jobs(folder):
    """Of 100 jobs, one has failed, nine are finished trainings, and 90 are other finished jobs."""
    made, seconds = 0, {}
    for count in (10_000, 100_000):
        for number in range(made, count):
            job = folder / f"work/Job.{number}"
            (job / "output/models" if number % 10 == 0 else job).mkdir(parents=True)
            files = (
                {"finished": b""}
                if number % 100
                else {"error.run.1": b"", "log.run.1": CURED.encode()}
            )
            if number % 10 == 0:
                files.update(
                    {
                        "output/returnn.config": b"torch_distributed = {}",
                        "job.save": gzip.compress(b""),
                    }
                )
            for name, content in files.items():
                (job / name).write_bytes(content)
        made, start = count, time.monotonic()
        output = passed(
            run(python("-m", "returnn_dist_compat", "jobs"), cwd=folder, timeout=900)
        ).output
        seconds[count] = time.monotonic() - start
        assert output.startswith(f"Looked at {count} jobs: {count // 100} jobs failed")
    print(
        f"jobs: {seconds[10_000]:.1f} s for 10,000, and "
        f"{seconds[100_000] / seconds[10_000]:.1f}x that for 100,000"
    )


def array(folder):
    """`jobs` on one job, all of whose tasks have failed."""
    seconds = {}
    for count in (400, 4000):
        numbers = range(1, count + 1)
        files = {"submit_log.run": submissions(1, numbers=numbers)}
        for number in numbers:
            files.update({**failure(IN_A_RECIPE, f"run.{number}"), f"usage.run.{number}": "{}"})
        setup = folder / str(count)
        make_job(setup, "Dump.a", files=files)
        start = time.monotonic()
        output = passed(run(new_python("-m", "returnn_dist_compat", "jobs"), cwd=setup)).output
        seconds[count] = time.monotonic() - start
        assert "can restart 1" in output
    ratio = seconds[4000] / seconds[400]
    print(f"an array: {seconds[400]:.1f} s for 400 failed tasks, and {ratio:.1f}x that for 4,000")


def explain(folder):
    """On 400 MB of a training's steps, against Python looking for one word in each line."""
    step = (
        "[default{0}]:ep 1 train, step {1}, ctc_4 0.{1}, ce 0.134, num_seqs 24, max_size:time "
        "2310, 0.3 sec/step\n"
    )
    (folder / "log").write_text(
        "".join(step.format(number % 4, number) for number in range(40_000)) * 100 + CURED
    )

    def megabytes_per_second(*program):
        start = time.monotonic()
        passed(run(new_python(*program, folder / "log")))
        return (folder / "log").stat().st_size / 1e6 / (time.monotonic() - start)

    one_word = "import sys; print([line for line in open(sys.argv[1]) if 'Error' in line])"
    sides = {
        "ours": lambda: megabytes_per_second("-m", "returnn_dist_compat", "explain"),
        "one word": lambda: megabytes_per_second(one_word),
    }
    compare("explain's speed", *take_turns(sides, 5), "MB/s")
