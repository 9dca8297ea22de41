"""Derive torchrun's variables from those of srun or mpirun, for a job that is distributed."""

from __future__ import annotations

import os
import sys

from ..hooking import settings
from ..hooking.report import acted, tagged, warn
from . import ClusterError, gpus, launchers, network, rendezvous
from .exchange import Exchange
from .launchers import RankInfo
from .variables import RANK_VARIABLES

_TORCHS_OWN_WAIT = 1800  # seconds

_exported: dict[str, str] = {}  # the variables that we have set, and the values
_had_no_address = False  # whether MASTER_ADDR or MASTER_PORT was missing before the config ran


def missing() -> list[str]:
    """Return the variables that this rank lacks, and that srun or mpirun can supply."""
    if _this_rank() is None:
        return []
    return [name for name in RANK_VARIABLES if not os.environ.get(name)]


def export_before_the_config() -> None:
    """Let a config that is certain to be distributed see what it would see under torchrun."""
    global _had_no_address
    _had_no_address = not _has_address()
    export_numbers()


def export_numbers() -> RankInfo | None:
    """Set the ranks and sizes that are missing. Return None unless any of them is ours."""
    info = _this_rank()
    if info is None:
        return None
    for name, value in {**info.variables(), "LOCAL_RANK": str(gpus.own_index(info))}.items():
        if not os.environ.get(name):
            os.environ[name] = _exported[name] = value
    if not _exported:
        return None
    return info._replace(rank=_number("RANK"), size=_number("WORLD_SIZE"))


def withdraw() -> None:
    """Remove the variables that still hold our value."""
    while _exported:
        name, value = _exported.popitem()
        if os.environ.get(name) == value:
            del os.environ[name]


def export_all(must_meet: bool) -> None:
    """Set all that torchrun would. Every rank calls this, and with `must_meet` waits for all."""
    info = export_numbers()
    if info is None:
        return
    acted("launchers", f"rank {info.rank} of {info.size} has its variables from {info.launcher}")
    if not must_meet or _has_a_rendezvous_of_its_own():
        return
    _refuse_one_mpirun_for_each_node(info)
    master = _meet(info)
    exchange = Exchange(rendezvous.open_store(master.address, master.port), info.rank, info.size)
    _take_a_gpu(exchange, info)
    if "OMP_NUM_THREADS" not in os.environ and info.local_size > 1:
        os.environ["OMP_NUM_THREADS"] = "1"  # as torchrun does; sums on the CPU depend on it
        sys.modules["torch"].set_num_threads(1)


def _this_rank() -> RankInfo | None:
    """Return the place that srun or mpirun has given to this process among several."""
    info = launchers.innermost(os.environ)
    if info is None or info.size == 1:
        return None
    if os.environ.get("RANK") and os.environ.get("WORLD_SIZE", "") not in ("", str(info.size)):
        return None  # a world of the user's own, inside each task
    return info


def _has_address() -> bool:
    return bool(os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT"))


def _has_a_rendezvous_of_its_own() -> bool:
    """Say whether torch finds the ranks as on stock: the user has set the rank, or the config."""
    return _has_address() and (_had_no_address or "RANK" not in _exported)


def _meet(info: RankInfo) -> rendezvous.Master:
    """Find rank 0, and set MASTER_ADDR and MASTER_PORT to its store."""
    at_least = _TORCHS_OWN_WAIT if _has_address() else rendezvous.TIMEOUT
    timeout = max(at_least, settings.timeout_in_seconds() or 0)
    port = _number("MASTER_PORT") if os.environ.get("MASTER_PORT") else None
    master = rendezvous.meet(info, os.environ.get("MASTER_ADDR"), port, timeout)
    if not os.environ.get("MASTER_ADDR"):
        os.environ["MASTER_ADDR"] = master.address
    os.environ["MASTER_PORT"] = str(master.port)
    return master


def _take_a_gpu(exchange: Exchange, info: RankInfo) -> None:
    """Agree with the other ranks on a GPU for each, and set LOCAL_RANK to ours."""
    note = [network.identity(), gpus.visible(), gpus.own_index(info)]
    index, sharing = exchange.step(note, gpus.share_out)
    if os.environ["LOCAL_RANK"] != _exported.get("LOCAL_RANK"):  # the user's own choice
        return
    os.environ["LOCAL_RANK"] = str(index)
    if sharing:
        ranks = ", ".join(map(str, sharing))
        warn(f"the ranks {ranks} share one GPU, as their host shows them too few")


def _refuse_one_mpirun_for_each_node(info: RankInfo) -> None:
    """Raise if each of Sisyphus's workers has started an mpirun, as with `multi_node_slots`."""
    if info.launcher != "mpirun" or info.size != info.local_size:
        return
    steps = filter(None, map(launchers.slurm, launchers.environments_at_start()))
    if os.path.isfile("../job.save") and any(step.size > 1 for step in steps):
        text = (
            "Each node of this Sisyphus job has started an mpirun of its own, and their trainings "
            "would overwrite each other's checkpoints. Import returnn_dist_compat in the manager, "
            'and give the job distributed_launch_cmd="torchrun", which keeps the hash.'
        )
        raise ClusterError(tagged("several-mpiruns", text))


def _number(name: str) -> int:
    """Return the value of an environment variable that has to be a whole number."""
    try:
        return int(os.environ[name])
    except ValueError:
        raise ValueError(f"{name} is {os.environ[name]!r}, and must be a whole number.") from None
