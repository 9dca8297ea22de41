"""Make one training of an i6_core job on several ranks, where its command cannot.

The command is not hashed. Under Slurm, `multi_node_slots` has a worker on every node run the whole
job. So each starts one torchrun with its share of the ranks, and only the first finishes the task.
"""

from __future__ import annotations

import json
import os
import runpy
import sys
from typing import Iterable, Mapping, NamedTuple

from ..cluster import launchers
from ..cluster.launchers import RankInfo, Rendezvous
from ..hooking import settings
from ..hooking.report import PREFIX, acted, tagged, warn
from . import job_values, package_copy, trials
from .files import Job, path_of, work_folder

_TORCHRUN = "-mtorch.distributed.run"
_RESTARTS = "PET_MAX_RESTARTS"
_I6_CORES_MPIRUN = (
    "mpirun -np -bind-to none -map-by slot -mca pml ob1 btl ^openib --report-bindings"
)
_RENDEZVOUS_OPTIONS = ("rdzv_endpoint", "rdzv_backend", "master_addr", "node_rank")
_TIMEOUT = 300  # seconds: the nodes' workers, and their containers, start at their own pace
_ONE_WORKER = (
    "torchrun needs a worker on each of the job's nodes, and only one was started. Sisyphus starts "
    "one on each with its Slurm engine, from 2024-11-04."
)
# For sh. Its arguments are the number of restarts, and the command.
_RESTART = """left=$1; shift
until "$@"; do
    status=$?; [ "$left" -gt 0 ] || exit $status; left=$((left - 1))
    echo "returnn_dist_compat: mpirun has ended with the status $status, and starts again" >&2
done"""


class Start(NamedTuple):
    """The command to run in this worker."""

    command: list[str]
    is_a_later_node: bool = False


def one_training(job: Job, command: list[str], env: Mapping[str, str] | None) -> Start:
    """Return the job's command, changed only where the job's values show that it cannot work."""
    if env is None:
        env = os.environ
    python = path_of(getattr(job, "returnn_python_exe", None))
    if python not in command:
        return Start(command)
    start = command.index(python) + 1
    launch = command[:start]
    arguments = command[start:]
    worker = _this_worker(job)
    if launch[0] == "mpirun":
        if not _needs_torchrun(job, launch, worker, env):
            return Start(_with_restarts(job, command, worker, env))
        return _with_torchrun(job, [python], [*_torchrun_for(job), *arguments], worker, env, True)
    if arguments[:1] != [_TORCHRUN]:
        return Start(command)
    if job_values.nodes(job) > 1 and _has_rendezvous(trials.torchrun_sees(launch, arguments, env)):
        return Start(command)
    return _with_torchrun(job, launch, arguments, worker, env, False)


def _this_worker(job: Job) -> RankInfo | None:
    """Return this worker's place, if there is a worker on each of several nodes."""
    worker = launchers.slurm(next(launchers.environments_at_start(), os.environ))
    if worker and worker.size == job_values.nodes(job) > 1:
        return worker
    return None


def _needs_torchrun(
    job: Job, mpirun: list[str], worker: RankInfo | None, env: Mapping[str, str]
) -> bool:
    """Say whether mpirun is certain not to do what was asked, and torchrun can."""
    options = job_values.distributed_options(job)
    if options is None or "mpi" in f"{options.get('backend')} {settings.forced_backend()}".lower():
        return False
    if not set(mpirun[:-1]) <= {*_I6_CORES_MPIRUN.split(), str(job_values.ranks(job))}:
        return False
    if worker is None:
        reason = trials.obstacle_to_mpirun(mpirun, env)
    else:
        reason = "each node's worker would start an mpirun of its own"
    if reason is None:
        return False
    if worker is None and job_values.nodes(job) > 1:
        warn(f"{reason}. mpirun stays, because {_ONE_WORKER}")
        return False
    acted("launchers", f"this job starts the ranks with torchrun, because {reason}")
    return True


def _with_restarts(
    job: Job, mpirun: list[str], worker: RankInfo | None, env: Mapping[str, str]
) -> list[str]:
    """Give mpirun the restarts that torchrun would make. The config may need MPI's variables."""
    restarts = env.get(_RESTARTS, "").strip()
    if worker or not restarts.isdigit() or job_values.distributed_options(job) is None:
        return mpirun
    return ["/bin/sh", "-c", _RESTART, "sh", str(int(restarts)), *mpirun]


def _torchrun_for(job: Job) -> list[str]:
    """Return the arguments that i6_core has for `distributed_launch_cmd="torchrun"`."""
    nodes = job_values.nodes(job)
    options = [f"--nnodes={nodes}", f"--nproc-per-node={job_values.ranks(job)}", "--tee=3"]
    if nodes == 1:
        return [_TORCHRUN, "--standalone", *options]
    return [_TORCHRUN, *options]


def _with_torchrun(
    job: Job,
    launch: list[str],
    arguments: list[str],
    worker: RankInfo | None,
    env: Mapping[str, str],
    was_mpirun: bool,
) -> Start:
    """Return the command with torchrun. On several nodes, our `main` runs before it."""
    options = arguments[1:]
    if _RESTARTS in env:  # a wrapper may empty the environment
        options.insert(0, f"--max-restarts={env[_RESTARTS]}")
    if job_values.nodes(job) == 1:
        return Start([*launch, _TORCHRUN, *options])
    if worker:
        acted("launchers", f"the torchruns of {worker.size} nodes make one training")
    bootstrap = os.path.join(package_copy.for_this_job(work_folder()), "_bootstrap.py")
    facts = json.dumps([worker, job_values.ranks(job), was_mpirun], separators=(",", ":"))
    ours = [bootstrap, "returnn_dist_compat", "sisyphus.nodes", facts]
    return Start([*launch, *ours, *options], is_a_later_node=bool(worker and worker.rank))


def main(facts: str, *arguments: str) -> None:
    """Find the other nodes, and run torchrun. This runs in the job's Python, inside any wrapper."""
    worker, ranks, was_mpirun = json.loads(facts)
    sys.argv[1:] = arguments
    if was_mpirun or not _has_rendezvous([*arguments, *os.environ]):
        if worker is None:
            advice = (
                'Use distributed_launch_cmd="mpirun", which keeps the hash, or start the other '
                "nodes yourself."
            )
            sys.exit(f"{PREFIX}error: " + tagged("one-worker", f"{_ONE_WORKER} {advice}"))
        info = RankInfo(*worker)
        info = info._replace(rendezvous=Rendezvous(*info.rendezvous))
        sys.argv[1:] = [*_meet_the_other_nodes(info), *_with_share(arguments, ranks, info.size)]
    runpy.run_module("torch.distributed.run", run_name="__main__", alter_sys=True)


def _meet_the_other_nodes(worker: RankInfo) -> list[str]:
    """Return torchrun's options for the rendezvous."""
    from ..cluster import rendezvous

    master = rendezvous.meet(worker, timeout=_TIMEOUT)
    host = f"[{master.address}]" if ":" in master.address else master.address  # IPv6 has brackets
    return [
        "--rdzv-backend=c10d",  # unlike the static one, it restarts all nodes when one has failed
        f"--rdzv-endpoint={host}:{master.port}",
        f"--local-addr={master.own_address}",
        f"--rdzv-conf=is_host=0,join_timeout={_TIMEOUT}",  # the store is running already
    ]


def _with_share(arguments: Iterable[str], ranks: int, nodes: int) -> list[str]:
    """Give this node's torchrun its share of the ranks. i6_core gives it all of them."""
    changes = {f"--nproc-per-node={ranks}": f"--nproc-per-node={ranks // nodes}"}
    return [changes.get(word, word) for word in arguments]


def _has_rendezvous(words: Iterable[str]) -> bool:
    """Say whether any of torchrun's options or variables names a rendezvous."""
    names = {word.partition("=")[0].lower().replace("-", "_") for word in words}
    return any({f"__{option}", f"pet_{option}"} & names for option in _RENDEZVOUS_OPTIONS)
