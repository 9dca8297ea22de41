"""Give a rank of srun or mpirun the environment variables that torchrun would have set."""

from __future__ import annotations

import os

from ..core import settings
from . import launchers, rendezvous
from .check import ClusterError
from .launchers import Place

_MASTER = ("MASTER_ADDR", "MASTER_PORT")


def supply_place() -> Place | None:
    """What is set already wins. Returns the place, unless no launcher of ours has a part in it."""
    env = os.environ
    if all(env.get(name) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", *_MASTER)):
        return None
    place = launchers.place_without_torchrun(env)
    if place is None or place.size < 2 or (env.get("RANK") and env.get("WORLD_SIZE", "") not in ("", str(place.size))):
        return None
    _refuse_one_mpirun_for_each_node(place)
    wanted = {**place.variables(), "LOCAL_RANK": str(gpu_index(place))}
    env.update({name: value for name, value in wanted.items() if not env.get(name)})
    return place._replace(rank=_number("RANK"), size=_number("WORLD_SIZE"))


def supply_all(patience: float | None = None) -> None:
    """Every rank calls this, and waits for the others."""
    env = os.environ
    has_own_rendezvous = launchers.torchrun(env) is not None
    place = supply_place()
    if place is None or has_own_rendezvous:
        return
    port = _number("MASTER_PORT") if env.get("MASTER_PORT") else None
    patience = patience or max(rendezvous.PATIENCE, settings.timeout_in_seconds() or 0)
    master = rendezvous.meet(place, env.get("MASTER_ADDR"), port, patience)
    env.update(MASTER_ADDR=env.get("MASTER_ADDR") or master.address, MASTER_PORT=str(master.port))
    if "OMP_NUM_THREADS" not in env and place.local_size > 1:  # as torchrun does; sums on the CPU depend on it
        import torch

        env["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)


def gpu_index(place: Place) -> int:
    """RETURNN takes `cuda:LOCAL_RANK`. A task that sees only its own GPUs has to take the first."""
    if place.launcher == "torchrun" or not place.local_rank:
        return place.local_rank
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        import torch

        count = torch.cuda.device_count()
    else:
        count = len([name for name in visible.split(",") if name.strip() not in ("", "-1", "NoDevFiles")])
    are_its_own = count == 1 or (count and os.environ.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2] == str(count))
    return 0 if are_its_own else place.local_rank


def _refuse_one_mpirun_for_each_node(place: Place) -> None:
    """With `multi_node_slots`, each of Sisyphus's workers runs the job's command."""
    if place.launcher == "mpirun" and place.size == place.local_size and os.path.isfile("../job.save"):
        steps = filter(None, map(launchers.slurm, launchers.environments_at_start()))
        if any(step.size > 1 for step in steps):
            raise ClusterError(
                "Each node of this Sisyphus job has started an mpirun of its own, and their trainings would overwrite "
                "each other's checkpoints. Import returnn_dist_compat in the manager, and keep i6_core's command."
            )


def _number(name: str) -> int:
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"{name} is {os.environ[name]!r}, and must be a whole number.") from None
