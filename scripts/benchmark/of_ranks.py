"""What the package costs an interpreter, and a rank of a training."""

import itertools
import json
import re
import sys
import time
import venv
from pathlib import Path

from support import COMBINED, NEW, OLD, ROOT, TESTS, passed, python, run, torchrun
from support.forking import make_bare_python
from support.slurm import slurm_cluster
from support.training import GPU_HOST, NO_WORKERS, write_config

from .figures import compare, exact, instructions, not_run, take_turns

WRAPT_HOOK = (
    "import wrapt; wrapt.register_post_import_hook(lambda module: None, "
    "'returnn.torch.distributed')\n"
)


def start_up(folder):
    counts = {}
    for name, wanted in {
        "none": None,
        "ours": ROOT,
        "wrap": "wrapt",
    }.items():  # names of one length
        venv.create(folder / name, symlinks=True)
        target = folder / name / "bin/python"
        if wanted:
            passed(run(python("-m", "pip", "--python", target, "install", wanted)))
        if name == "wrap":
            (next((folder / name).glob("lib/*/site-packages")) / "hook.pth").write_text(WRAPT_HOOK)
        counts[name] = instructions([target, "-c", "pass"], {}, folder)
    exact("interpreter start, in instructions", counts["ours"] / counts["none"], 1.035, "x")
    print(
        f"  with a wrapt hook: {counts['wrap'] / counts['none']:.2f}x (of "
        f"{counts['none'] / 1e6:.1f}M instructions)"
    )


def training(folder):
    meter, numbers = Path(__file__).with_name("meter.py").read_text(), itertools.count()

    def train(fix, interpreter):
        config, start = (
            write_config(folder / str(next(numbers)), extra=NO_WORKERS + fix + meter),
            time.time(),
        )
        command = [interpreter, *torchrun("-m", "returnn", GPU_HOST, config)[1:]]
        output = passed(run(command, returnn=OLD, cwd=config.parent)).output
        marks = [json.loads(found) for found in re.findall(r"MARKS\s*(\{.*?\})", output)]
        # The rank that did not wait for the other.
        later = min(marks, key=lambda mark: mark["init"])
        calls = sum(mark["calls"] for mark in marks)
        return {
            **later,
            "ready": later["ready"] - start,
            "init": 1000 * later["init"],
            "calls": calls,
        }

    by_hand = f"torch_distributed['backend'] = {COMBINED!r}\n"
    bare = make_bare_python(folder / "stock")
    sides = take_turns(
        {"ours": lambda: train("", sys.executable), "by hand": lambda: train(by_hand, bare)}, 5
    )
    for name, key, unit in [
        ("memory of a rank", "memory", "MB"),
        ("from launch to a ready group", "ready", "s"),
        ("  of that, RETURNN's init call", "init", "ms"),
    ]:
        compare(name, *([marks[key] for marks in side] for side in sides), unit)
    ours, theirs = (min(marks["calls"] for marks in side) for side in sides)
    exact(f"function calls in 20 training steps (of {theirs})", ours / theirs, 1, "x")


def launchers(_):
    program = TESTS / "cluster/programs/report_rank.py", 1

    def seconds(command):
        start = time.monotonic()
        passed(slurm.run(["srun", *command], returnn=NEW))
        return time.monotonic() - start

    with slurm_cluster(unavailable=not_run) as slurm:
        by_srun, by_torchrun = (
            ["--ntasks=2", *python(*program)],
            ["--ntasks=1", *torchrun(*program)],
        )
        times = take_turns(
            {"srun": lambda: seconds(by_srun), "torchrun": lambda: seconds(by_torchrun)}, rounds=5
        )
    compare("two ranks to a first collective, by srun and by torchrun", *times, "s")
