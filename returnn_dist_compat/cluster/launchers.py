"""What started this process.

Each launcher is one function that returns a RankInfo, or None if it has not started the process.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from typing import Iterator, Mapping, NamedTuple

from .variables import RANK_VARIABLES

Environment = Mapping[str, str]
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # Slurm's batch script, and the shell of `salloc`


class Rendezvous(NamedTuple):
    """How the ranks of one start find each other."""

    # The same for all ranks of this start, and for no other process; empty if nothing tells.
    job: str
    hosts: tuple[str, ...]  # where to look for rank 0
    is_a_guess: bool = False  # mpirun does not say where rank 0 is


class RankInfo(NamedTuple):
    """This process's place among the ranks."""

    launcher: str
    rank: int
    size: int
    local_rank: int
    local_size: int
    rendezvous: Rendezvous

    def variables(self) -> dict[str, str]:
        """Return the variables as torchrun would set them."""
        numbers = self.rank, self.size, self.local_rank, self.local_size
        return dict(zip(RANK_VARIABLES, map(str, numbers)))


def torchrun(env: Environment) -> RankInfo | None:
    """Detect torchrun, or RANK, WORLD_SIZE and MASTER_* set by hand."""
    if not all(env.get(name) for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")):
        return None
    return RankInfo(
        launcher="torchrun",
        rank=int(env["RANK"]),
        size=int(env["WORLD_SIZE"]),
        local_rank=int(_first_of(env, "LOCAL_RANK", otherwise="0")),
        local_size=int(_first_of(env, "LOCAL_WORLD_SIZE", otherwise="1")),
        rendezvous=Rendezvous(env["MASTER_PORT"], (env["MASTER_ADDR"],)),
    )


def slurm(env: Environment) -> RankInfo | None:
    """Detect a step of srun."""
    step = _first_of(env, "SLURM_STEP_ID", "SLURM_STEPID")
    if not (step.isdigit() and int(step) < _FIRST_SPECIAL_STEP and "SLURM_PROCID" in env):
        return None
    size = _first_of(env, "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", otherwise="1")
    counts = _first_of(env, "SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE", otherwise=size)
    job = [env.get(f"SLURM_{name}", "") for name in ("CLUSTER_NAME", "JOB_ID", "RESTART_COUNT")]
    nodes = _first_of(env, "SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NODELIST")
    # Rank 0 is on the first node, unless the user has placed the ranks.
    is_placed = "arbitrary" in env.get("SLURM_DISTRIBUTION", "")
    hosts = node_names(nodes) if is_placed else node_names(nodes)[:1]
    return RankInfo(
        launcher="srun",
        rank=int(env["SLURM_PROCID"]),
        size=int(size),
        local_rank=int(env.get("SLURM_LOCALID", 0)),
        local_size=tasks_per_node(counts)[int(env.get("SLURM_NODEID", 0))],
        rendezvous=Rendezvous("/".join([*job, step]), tuple(hosts)),
    )


def open_mpi(env: Environment) -> RankInfo | None:
    """Detect Open MPI's mpirun."""
    names = [f"OMPI_COMM_WORLD_{name}" for name in ("RANK", "SIZE", "LOCAL_RANK", "LOCAL_SIZE")]
    numbers = _numbers(env, *names)
    if not numbers:
        return None
    job = env.get("PMIX_NAMESPACE", "") + env.get("OMPI_MCA_orte_precondition_transports", "")
    # Open MPI 5 tells only its daemons where mpirun is. A rank with no daemon is on mpirun's host.
    uri = env.get("OMPI_MCA_orte_hnp_uri") or _option_of_ancestors("prte_hnp_uri")
    mpirun = re.search(r"tcp://([^:]+)", uri)
    hosts = mpirun[1].split(",") if mpirun else ["127.0.0.1"]
    return RankInfo("mpirun", *numbers, Rendezvous(job, tuple(hosts), is_a_guess=True))


def mpich(env: Environment) -> RankInfo | None:
    """Detect MPICH's mpirun, or Intel MPI's. srun sets only the first two variables."""
    numbers = _numbers(env, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS")
    if not numbers:
        return None
    # MPICH tells the proxy on each host where mpirun listens, and only that tells two jobs apart.
    # Intel's does not.
    control = _option_of_ancestors("--control-port")
    hosts = [control.rpartition(":")[0]] if control else []
    point = Rendezvous(env.get("I_MPI_HYDRA_UUID", control), tuple(hosts), is_a_guess=True)
    return RankInfo("mpirun", *numbers, point)


def innermost(env: Environment) -> RankInfo | None:
    """Detect srun or mpirun. mpirun starts its helpers with srun, so its ranks see a step too."""
    detectors = [open_mpi, mpich, slurm]
    if env.get("SLURM_TASK_PID") == str(os.getpid()):  # srun has started this very process
        detectors.insert(0, slurm)
    for detect in detectors:
        if info := detect(env):
            return info
    return None


def one_of_several(env: Environment) -> RankInfo | None:
    """Detect any launcher, but no lone task: Sisyphus runs every job as a step of one task."""
    if info := torchrun(env):
        return info
    info = innermost(env)
    if info and info.size > 1:
        return info
    return None


def tasks_per_node(text: str) -> list[int]:
    """Expand Slurm's task counts to one for each node: "2(x3),1" gives [2, 2, 2, 1]."""
    counts = []
    for tasks, repeats in re.findall(r"(\d+)(?:\(x(\d+)\))?", text):
        counts += [int(tasks)] * int(repeats or 1)
    return counts


def node_names(nodes: str) -> list[str]:
    """Expand one of Slurm's lists, such as "rack[2-3]-gpu[07,09-12],login"."""
    names: list[str] = []
    for entry in re.findall(r"(?:[^,\[\s]|\[[^\]]*\])+", nodes):
        parts = [[part] for part in re.split(r"[\[\]]", entry)]
        parts[1::2] = [_range(in_brackets) for (in_brackets,) in parts[1::2]]
        names += map("".join, itertools.product(*parts))
    return names


def _range(text: str) -> list[str]:
    """Expand what stands in the brackets of a node list, such as "07,09-12"."""
    numbers = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", text):
        for number in range(int(first), int(last or first) + 1):
            numbers.append(str(number).zfill(len(first)))
    return numbers


def _first_of(env: Environment, *names: str, otherwise: str = "") -> str:
    """Return the value of the first of these variables that has one."""
    for name in names:
        if env.get(name):
            return env[name]
    return otherwise


def _option_of_ancestors(name: str) -> str:
    """Return the value of a command-line option of the nearest process that has it."""
    for command in of_ancestors("cmdline"):
        words = command.split("\0")
        if name in words[:-1]:
            return words[words.index(name) + 1]
    return ""


def of_ancestors(file: str) -> Iterator[str]:
    """Yield one file of /proc for this process, for its parent, and so on."""
    pid = os.getpid()
    with contextlib.suppress(OSError):
        while pid:
            with open(f"/proc/{pid}/{file}", "rb") as content:
                yield os.fsdecode(content.read())
            with open(f"/proc/{pid}/stat", "rb") as status:
                pid = int(status.read().rpartition(b")")[2].split()[1])


def environments_at_start() -> Iterator[dict[str, str]]:
    """Yield the first environment of this process and of each ancestor.

    A Sisyphus worker empties its own only later.
    """
    for text in of_ancestors("environ"):
        yield dict(entry.split("=", 1) for entry in text.split("\0") if "=" in entry)


def _numbers(env: Environment, *names: str) -> tuple[int, int, int, int] | None:
    """Return the rank, size, local rank and local size, if all four variables are set."""
    if not all(env.get(name, "").isdigit() for name in names):
        return None
    rank, size, local_rank, local_size = (int(env[name]) for name in names)
    return rank, size, local_rank, local_size
