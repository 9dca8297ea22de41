"""How a figure is measured, printed and held to its limit."""

import re
import shutil
import statistics

from support import passed, run

ROUNDS = 9
missed = []


class NotRun(Exception):
    pass


def not_run(reason):
    raise NotRun(reason)


def exact(name, value, limit, unit=""):
    """A figure that is the same in each run."""
    line = f"{name}: {value:.5g}{unit} (limit {limit}{unit})"
    print(line)
    if value > limit:
        missed.append(f"missed: {line}")


def take_turns(sides, rounds=ROUNDS):
    """The results of each side's function, with the order reversed in every second round."""
    results = {name: [] for name in sides}
    for turn in range(rounds):
        for name in list(sides)[:: (-1) ** turn]:
            results[name].append(sides[name]())
    return list(results.values())


def compare(name, ours, theirs, unit):
    """Medians, and as the noise the standard deviation of the baseline's own rounds."""
    first, second = statistics.median(ours), statistics.median(theirs)
    noise = statistics.stdev(theirs) / second
    print(
        f"{name}: {first / second:.3f}x ({first:.5g} against {second:.5g} {unit}; noise "
        f"{noise:.1%})"
    )


def instructions(command, env, folder):
    """Unlike a time, this is the same in each run, so it can show a difference of 1%."""
    shutil.which("valgrind") or not_run("needs valgrind")
    count = [
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        "--cachegrind-out-file=count",
        *command,
    ]
    passed(run(count, {"PYTHONHASHSEED": 0, "PYTHONPATH": None, **env}, cwd=folder, timeout=1800))
    return int(re.search(r"summary: (\d+)", (folder / "count").read_text())[1])
