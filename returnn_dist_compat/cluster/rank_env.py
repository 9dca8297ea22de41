"""Derive torchrun's variables from those of srun or mpirun."""

from __future__ import annotations

import os

from ..hooking import settings
from ..hooking.report import tagged
from . import ClusterError, launchers, rendezvous
from .launchers import RankInfo

_MASTER = ("MASTER_ADDR", "MASTER_PORT")


def export_rank_env() -> RankInfo | None:
    """What is set already wins. Returns this rank's, unless no launcher of ours has a part in it."""
    env = os.environ
    if all(env.get(name) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", *_MASTER)):
        return None
    info = launchers.innermost(env)
    if info is None or info.size < 2 or (env.get("RANK") and env.get("WORLD_SIZE", "") not in ("", str(info.size))):
        return None
    _refuse_one_mpirun_for_each_node(info)
    wanted = {**info.variables(), "LOCAL_RANK": str(gpu_index(info))}
    env.update({name: value for name, value in wanted.items() if not env.get(name)})
    return info._replace(rank=_number("RANK"), size=_number("WORLD_SIZE"))


def export_all(backend: str) -> None:
    """Every rank calls this, and waits for the others."""
    if "mpi" in backend.lower():
        return
    env = os.environ
    has_own_rendezvous = launchers.torchrun(env) is not None
    info = export_rank_env()
    if info is None or has_own_rendezvous:
        return
    port = _number("MASTER_PORT") if env.get("MASTER_PORT") else None
    timeout = max(rendezvous.TIMEOUT, settings.timeout_in_seconds() or 0)
    master = rendezvous.meet(info, env.get("MASTER_ADDR"), port, timeout)
    env.update(MASTER_ADDR=env.get("MASTER_ADDR") or master.address, MASTER_PORT=str(master.port))
    if "OMP_NUM_THREADS" not in env and info.local_size > 1:  # as torchrun does; sums on the CPU depend on it
        import torch

        env["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def gpu_index(info: RankInfo) -> int:
    """RETURNN takes `cuda:LOCAL_RANK`. A task that sees only its own GPUs has to take the first."""
    if info.launcher == "torchrun" or not info.local_rank:
        return info.local_rank
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        import torch

        count = torch.cuda.device_count()
    else:
        count = len([name for name in visible.split(",") if name.strip() not in ("", "-1", "NoDevFiles")])
    are_its_own = count == 1 or (count and os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(count))
    return 0 if are_its_own else info.local_rank


def _refuse_one_mpirun_for_each_node(info: RankInfo) -> None:
    """With `multi_node_slots`, each of Sisyphus's workers runs the job's command."""
    if info.launcher == "mpirun" and info.size == info.local_size and os.path.isfile("../job.save"):
        steps = filter(None, map(launchers.slurm, launchers.environments_at_start()))
        if any(step.size > 1 for step in steps):
            text = (
                "Each node of this Sisyphus job has started an mpirun of its own, and their trainings would overwrite "
                "each other's checkpoints. Import returnn_dist_compat in the manager, and keep i6_core's command."
            )
            raise ClusterError(tagged("several-mpiruns", text))


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"{name} is {os.environ[name]!r}, and must be a whole number.") from None
