"""The rows of the matrix beyond the group's start.

Each step returns the results of its processes.
"""

import contextlib
import functools
import re
import shutil
import sys
import tempfile
from pathlib import Path

from support import (
    NEW,
    OLD,
    ROOT,
    STOCK,
    TESTS,
    checkout_of,
    python,
    ranks,
    release,
    run,
    stub_runtime,
)
from support.slurm import slurm_cluster
from support.training import NO_WORKERS, rnn, write_config

EARLY, OLD_JOB = "1.20240129.140703", ROOT / "tests/data/torch-2.5.1-numpy-1"
CHECKPOINT = OLD_JOB / "models/epoch.001.pt"
FORWARD = (TESTS / "upgrade/programs/forward_step.py").read_text()
REAL = "real CPU process"


class NotRun(Exception):
    pass


def not_run(reason):
    raise NotRun(reason)


def resume(folder, env):
    return [run(rnn("returnn.config"), env, EARLY, cwd=shutil.copytree(OLD_JOB, folder / "job"))]


def recognition(folder, env):
    extra = (
        f"{NO_WORKERS}{FORWARD}\ntask, forward_data, load = 'forward', dev, "
        f"{str(CHECKPOINT)[:-3]!r}"
    )
    return [run(rnn(write_config(folder, extra=extra)), env, EARLY, cwd=folder)]


def tool(name, folder, env, *arguments):
    return [
        run([sys.executable, "-B", release(EARLY) / "tools" / name, *arguments], env, cwd=folder)
    ]


def averaging(folder, env):
    return tool(
        "torch_avg_checkpoints.py",
        folder,
        env,
        "--checkpoints",
        CHECKPOINT,
        CHECKPOINT,
        "--output_path",
        "mean.pt",
    )


def export(folder, env):
    return tool(
        "torch_export_to_onnx.py",
        folder,
        env,
        write_config(folder, extra=FORWARD),
        CHECKPOINT,
        "model.onnx",
    )


def mini_returnn(folder, env):
    """One epoch, a second after a stop, and a recognition."""
    root = checkout_of("MINI_RETURNN_ROOT") or not_run("needs MINI_RETURNN_ROOT")
    head = (
        "#!rnn.py\ntrain = dev = forward = {'class': 'Task12AXDataset', 'num_seqs': 4}\n"
        "batch_size = 500\n"
    )
    head += (
        "device, model, learning_rate_file, optimizer = 'cpu', './epoch', 'rates', "
        "{'class': 'adamw'}\n"
    )
    results = []
    for end in ("num_epochs = 1", "num_epochs = 2", "task, load = 'forward', './epoch.002'"):
        (folder / "config").write_text(
            f"{head}{(TESTS / 'sisyphus/programs/pipeline/mini_model.py').read_text()}\n{end}"
        )
        results.append(run([sys.executable, "-B", root / "rnn.py", "config"], env, cwd=folder))
    return results


def on_the_stub(folder, env):
    config = write_config(
        folder, "nccl", NO_WORKERS + (TESTS / "backend/programs/stub_model.py").read_text()
    )
    return ranks(
        rnn(config), {**stub_runtime.build(folder, not_run), **env}, OLD, cwd=folder, grace=2
    )


def by_launcher(launcher, folder, env):
    with slurm_cluster(not_run) as slurm:
        start = (
            ["srun", "--nodes=2"]
            if launcher == "srun"
            else slurm.mpirun(launcher, ["node1", "node2"], not_run)
        )
        return [
            slurm.run(
                [*start, *python(TESTS / "cluster/programs/report_rank.py", 1)],
                {**env, "HOME": folder},
                NEW,
            )
        ]


def measure():
    """For each row that can run: what it ran on, and the errors of stock and of the package."""
    steps = {
        "Resume on one device": (REAL, resume),
        "Recognition": (REAL, recognition),
        "Averaging": (REAL, averaging),
        "ONNX export": (REAL, export),
        "MiniReturnn: resume, recognition": (REAL, mini_returnn),
        '`"nccl"` training with DDP': ("stub runtime", on_the_stub),
        "srun, two nodes": ("real CPU ranks", functools.partial(by_launcher, "srun")),
        "Open MPI, two nodes": ("real CPU ranks", functools.partial(by_launcher, "openmpi")),
        "MPICH, two nodes": ("real CPU ranks", functools.partial(by_launcher, "mpich")),
    }

    def error(step, env):
        with tempfile.TemporaryDirectory() as folder:
            return error_in(step(Path(folder), env))

    rows = {}
    for name, (kind, step) in steps.items():
        rows[name] = {"ran on": kind, "errors": None}
        with contextlib.suppress(NotRun):
            rows[name]["errors"] = [error(step, STOCK), error(step, {})]
    return rows


def error_in(results):
    """The last exception of the first process that failed, or None."""
    for code, output in results:
        if code:
            return (re.findall(r"\w+Error: [^(\n]*", output) or [f"exit status {code}"])[-1].strip()
    return None
