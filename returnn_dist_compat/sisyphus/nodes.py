"""Make one training of an i6_core job that asks for mpirun, or for several nodes. Neither's command is hashed.

With `multi_node_slots`, a worker on every node runs the job's whole `run` method. So each starts one torchrun with its
share of the ranks, and only the first tells Sisyphus how the job has ended.
"""

from __future__ import annotations

import json
import os
import re
import runpy
import sys
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

from ..cluster import launchers
from ..cluster.launchers import RankInfo, Rendezvous
from ..hooking.patching import Function, Patches
from ..hooking.report import PREFIX, say, tagged
from . import hooked_root
from .files import Job, path_of, read_text, sets_torch_distributed, work_folder

NEEDS_SLURM = (
    "A torch_distributed job with multi_node_slots needs the Slurm engine, which starts one worker on each node, or a "
    "rendezvous of your own (PET_RDZV_ENDPOINT and PET_RDZV_BACKEND)."
)
_TORCHRUN = "-mtorch.distributed.run"
_RESTARTS = "PET_MAX_RESTARTS"
_I6_CORES_MPIRUN = set("mpirun -np -bind-to none -map-by slot -mca pml ob1 btl ^openib --report-bindings".split())
_TIMEOUT = 300  # seconds: the nodes' workers, and their containers, start at their own pace
_TORCHRUN_RENDEZVOUS = re.compile(r"(?:--|PET_)(?:rdzv[-_](?:endpoint|backend)|master[-_]addr|node[-_]rank)", re.I)
_MPI_RENDEZVOUS = re.compile(r"""OMPI_COMM_WORLD|PMI_RANK|["'](cpu:|cuda:)?mpi["',]""")


class _Node(NamedTuple):
    """What a worker tells its torchrun. It goes by the command line, as a wrapper may empty the environment."""

    info: RankInfo | None
    ranks: int  # of the whole job
    was_mpirun: bool


def patch_command(task: Any, job: Job, patches: Patches) -> None:
    """In the worker, for as long as the task runs."""

    def get_command(original: Function, *args: Any, **kwargs: Any) -> object:
        given = original(*args, **kwargs)
        info = launchers.slurm(next(launchers.environments_at_start(), os.environ))
        info = info if info and info.size == _nodes(job) > 1 else None
        command = _one_training(job, given, info) if task.name() != "create_files" else None
        if command and info and info.rank:  # Sisyphus lets SystemExit through, and then writes no marker
            patches.replace(job, "_relink", lambda *_: None)
            patches.replace(task, "finished", lambda *_: sys.exit(0))
            patches.replace(task, "error", lambda *_: sys.exit(1))
        return command or given

    patches.wrap(job, "_get_run_cmd", get_command)


def _one_training(job: Job, command: Sequence[str], info: RankInfo | None) -> list[str] | None:
    """None where the command stays: it is not i6_core's, or the setup has made its own rendezvous work."""
    python, nodes, ranks = _python_of(job), _nodes(job), job.horovod_num_processes
    if python not in command:
        return None
    start = command.index(python)
    before, arguments = list(command[:start]), list(command[start + 1 :])
    was_mpirun = before[:1] == ["mpirun"]
    if was_mpirun:
        config = read_text(Path(*arguments[1:2]))  # it follows rnn.py
        is_i6_cores = set(before) <= {*_I6_CORES_MPIRUN, str(ranks)}
        if not (is_i6_cores and sets_torch_distributed(config)) or _MPI_RENDEZVOUS.search(config + _wrapper_text(job)):
            return None
        options = [*["--standalone"] * (nodes == 1), f"--nnodes={nodes}", f"--nproc-per-node={ranks}", "--tee=3"]
        before, arguments = [], [_TORCHRUN, *options, *arguments]
        say("starts the ranks with torchrun, in place of mpirun")
    elif arguments[:1] != [_TORCHRUN] or _has_torchrun_rendezvous([*arguments, *os.environ, _wrapper_text(job)]):
        return None
    if _RESTARTS in os.environ:
        arguments.insert(1, f"--max-restarts={os.environ[_RESTARTS]}")
    if nodes > 1:
        bootstrap = os.path.join(hooked_root.package_in(work_folder()), "_bootstrap.py")
        arguments[:0] = [bootstrap, "returnn_dist_compat", "sisyphus.nodes", json.dumps(_Node(info, ranks, was_mpirun))]
    return [*before, python, *arguments]


def main(from_worker: str, _: str, *given: str) -> None:
    """In the training's Python, and so behind any wrapper, whose own PET_* variables still win."""
    from ..cluster import rendezvous

    arguments, node = list(given), _Node(*json.loads(from_worker))
    if node.was_mpirun or not _has_torchrun_rendezvous(os.environ):
        if node.info is None:
            sys.exit(f"{PREFIX}error: {tagged('one-worker', NEEDS_SLURM)}")
        info = RankInfo(*node.info)
        info = info._replace(rendezvous=Rendezvous(*info.rendezvous))
        master = rendezvous.meet(info, timeout=_TIMEOUT)
        host = f"[{master.address}]" if ":" in master.address else master.address
        whole, share = (f"--nproc-per-node={count}" for count in (node.ranks, node.ranks // info.size))
        arguments = [
            # Unlike the static backend, this one restarts all nodes when the ranks of one have failed.
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={host}:{master.port}", f"--local-addr={master.own_address}"),
            f"--rdzv-conf=is_host=0,join_timeout={_TIMEOUT}",  # the store is running already
            *(share if word == whole else word for word in arguments),
        ]
    sys.argv[1:] = arguments
    runpy.run_module("torch.distributed.run", run_name="__main__", alter_sys=True)


def _python_of(job: Job) -> str:
    return path_of(getattr(job, "returnn_python_exe", None))


def _nodes(job: Job) -> int:
    return getattr(job, "multi_node_slots", None) or 1


def _has_torchrun_rendezvous(texts: Iterable[str]) -> bool:
    return any(_TORCHRUN_RENDEZVOUS.search(str(text)) for text in texts)


def _wrapper_text(job: Job) -> str:
    """The job's Python without its comments, if that is a script."""
    text = read_text(Path(_python_of(job)))
    return re.sub(r"(?m)^\s*#.*", "", text) if text.startswith("#!") else ""
