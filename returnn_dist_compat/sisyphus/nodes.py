"""Make one training of an i6_core job that asks for mpirun, or for several nodes. Neither's command is hashed.

With `multi_node_slots`, a worker on every node runs the job's whole `run` method. So each starts one torchrun with its
share of the ranks, and only the first tells Sisyphus how the job has ended.
"""

from __future__ import annotations

import importlib
import json
import os
import re
import runpy
import sys
import traceback
from pathlib import Path
from typing import Any, Iterable, NamedTuple, Sequence

from ..cluster import launchers
from ..cluster.launchers import MeetingPoint, Place
from ..core.report import PREFIX, say
from .basics import Job, path_of, read_text, sets_torch_distributed

NEEDS_SLURM = (
    "A torch_distributed job with multi_node_slots needs the Slurm engine, which starts one worker on each node, or a "
    "rendezvous of your own (PET_RDZV_ENDPOINT and PET_RDZV_BACKEND)."
)
_TORCHRUN = "-mtorch.distributed.run"
_RESTARTS = "PET_MAX_RESTARTS"
_I6_CORES_MPIRUN = set("mpirun -np -bind-to none -map-by slot -mca pml ob1 btl ^openib --report-bindings".split())
_PATIENCE = 300  # seconds: the nodes' workers, and their containers, start at their own pace
_TORCHRUN_RENDEZVOUS = re.compile(r"(?:--|PET_)(?:rdzv[-_](?:endpoint|backend)|master[-_]addr|node[-_]rank)", re.I)
_PET_RENDEZVOUS = ("PET_RDZV_ENDPOINT", "PET_RDZV_BACKEND", "PET_MASTER_ADDR", "PET_NODE_RANK")
_MPI_RENDEZVOUS = re.compile(r"""OMPI_COMM_WORLD|PMI_RANK|["'](cpu:|cuda:)?mpi["',]""")


class _Node(NamedTuple):
    """What a worker tells its torchrun. It goes by the command line, as a wrapper may empty the environment."""

    place: Place | None
    ranks: int  # of the whole job
    was_mpirun: bool


def needs_our_run(job: Job) -> bool:
    """In the manager. The worker, which has the config's text and the real command, decides what to change."""
    if not (getattr(job, "horovod_num_processes", None) and hasattr(job, "_get_run_cmd") and hasattr(job, "run")):
        return False
    uses_mpirun = getattr(job, "distributed_launch_cmd", "mpirun") == "mpirun"
    return uses_mpirun or _nodes(job) > 1 or _gets_variable(job, _RESTARTS)


def lacks_slurm(job: Job) -> bool:
    """In the manager: whether the job is certain to be refused by `run_torchrun`."""
    config = getattr(job, "returnn_config", None)
    options = {**getattr(config, "config", {}), **getattr(config, "post_config", {})}.get("torch_distributed")
    code = "\n".join(str(getattr(config, name, "")) for name in ("python_prolog", "python_epilog"))
    uses_torchrun = getattr(job, "distributed_launch_cmd", None) == "torchrun"
    if _nodes(job) == 1 or not (options is not None or uses_torchrun or sets_torch_distributed(code)):
        return False
    has_own_command = sum("_get_run_cmd" in vars(cls) for cls in type(job).__mro__) > 1
    variables = [name for name in _PET_RENDEZVOUS if _gets_variable(job, name)]
    if has_own_command or _has_torchrun_rendezvous([*variables, _wrapper_text(job)]):
        return False
    engine = sys.modules["sisyphus.toolkit"].cached_engine()
    if hasattr(engine, "get_used_engine_by_rqmt"):  # an EngineSelector
        engine = engine.get_used_engine_by_rqmt(job.rqmt)
    slurm = importlib.import_module("sisyphus.simple_linux_utility_for_resource_management_engine")
    return not isinstance(engine, slurm.SimpleLinuxUtilityForResourceManagementEngine)


def run_in_worker(job: Job) -> None:
    """Takes the place of the job's `run`, and calls it."""
    get_command, is_first = job._get_run_cmd, True

    def our_command(*args: Any, **kwargs: Any) -> list[str]:
        nonlocal is_first
        given = get_command(*args, **kwargs)
        place = launchers.slurm(next(launchers.environments_at_start(), os.environ))
        place = place if place and place.size == _nodes(job) > 1 else None
        command = _one_training(job, given, place)
        if command is None:
            return given  # type: ignore[no-any-return]
        if place and place.rank:
            is_first, job._relink = False, lambda *_: None
        return command

    job._get_run_cmd = our_command
    try:
        type(job).run(job)
    except Exception:
        if is_first:
            raise
        traceback.print_exc()
        sys.exit(1)
    if not is_first:
        sys.exit(0)  # Sisyphus lets this through, and writes no marker


def _one_training(job: Job, command: Sequence[str], place: Place | None) -> list[str] | None:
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
        bootstrap = os.path.join(os.path.dirname(__file__), "bootstrap.py")
        arguments[:0] = [bootstrap, json.dumps(_Node(place, ranks, was_mpirun))]
    return [*before, python, *arguments]


def run_torchrun(from_worker: str, arguments: list[str]) -> None:
    """In the training's Python, and so behind any wrapper, whose own PET_* variables still win."""
    from ..cluster import rendezvous

    node = _Node(*json.loads(from_worker))
    if node.was_mpirun or not _has_torchrun_rendezvous(os.environ):
        if node.place is None:
            sys.exit(f"{PREFIX}error: {NEEDS_SLURM}")
        place = Place(*node.place)
        place = place._replace(meeting_point=MeetingPoint(*place.meeting_point))
        master = rendezvous.meet(place, patience=_PATIENCE)
        host = f"[{master.address}]" if ":" in master.address else master.address
        whole, share = (f"--nproc-per-node={count}" for count in (node.ranks, node.ranks // place.size))
        arguments = [
            # Unlike the static backend, this one restarts all nodes when the ranks of one have failed.
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={host}:{master.port}", f"--local-addr={master.own_address}"),
            f"--rdzv-conf=is_host=0,join_timeout={_PATIENCE}",  # the store is running already
            *(share if word == whole else word for word in arguments),
        ]
    sys.argv[1:] = arguments
    runpy.run_module("torch.distributed.run", run_name="__main__", alter_sys=True)


def _python_of(job: Job) -> str:
    return path_of(getattr(job, "returnn_python_exe", None))


def _nodes(job: Job) -> int:
    return getattr(job, "multi_node_slots", None) or 1


def _gets_variable(job: Job, name: str) -> bool:
    """Whether the worker will have it."""
    environment = getattr(job, "_sis_environment", None)
    if any(name in getattr(environment, kind, ()) for kind in ("set_vars", "set_vars_verbatim")):
        return True
    is_kept = not getattr(environment, "cleanup_env", environment) or name in getattr(environment, "keep_vars", ())
    return is_kept and name in os.environ


def _has_torchrun_rendezvous(texts: Iterable[str]) -> bool:
    return any(_TORCHRUN_RENDEZVOUS.search(str(text)) for text in texts)


def _wrapper_text(job: Job) -> str:
    """The job's Python without its comments, if that is a script."""
    text = read_text(Path(_python_of(job)))
    return re.sub(r"(?m)^\s*#.*", "", text) if text.startswith("#!") else ""
