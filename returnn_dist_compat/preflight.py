"""Before they connect, ranks on several hosts compare backends, mend gloo's address, and try it."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any, Callable

from . import network, verdicts
from ._report import say, warn
from ._settings import switch
from .backend import Choice
from .meeting import Incomplete, Meeting

SWITCH = "RETURNN_DIST_COMPAT_PREFLIGHT"
WAY_OUT = "RETURNN_DIST_COMPAT=0 switches this package off."
_LONGEST_WAIT = 300  # seconds for slow ranks: half of the 10 minutes that a peer's NCCL would wait for us
_STEP_WAIT = 60  # seconds, once every rank is there
_PROBE_WAIT = 3.5  # seconds: time for three SYNs


class ClusterError(RuntimeError):
    """The job cannot start. Every rank raises this with the same text."""


def is_on() -> bool:
    return switch(SWITCH) == "on"


def check(store: Any, rank: int, size: int, choice: Choice, timeout: timedelta, optional: bool = False) -> str | None:
    """Every rank calls this. Returns, on all ranks or on none, a store prefix that no earlier attempt has used.

    `optional` says that the job can do without gloo. A broken network then gives a warning and None, not an error.
    """
    meeting = Meeting(store, rank, size)
    try:
        note = _note(choice)
        verdict = meeting.exchange(note, _for_all(verdicts.compare), min(timeout.total_seconds() / 2, _LONGEST_WAIT))
        if "peers" in verdict:
            _mend(rank, [address for machine, address in verdict["peers"] if machine != note["machine"]])
            problem = _probe(meeting, note)
            if problem and not optional:
                warn(f"rank {rank}: {problem} Trying whether gloo connects all the same.")
                problem = None if _gloo_connects(meeting, store, rank, size) else problem
            verdict = {"problem": problem}
    except Exception as error:
        meeting.give_up()
        why = (
            f"{error} (it is slow, or lacks this version of the package)" if type(error) is Incomplete else repr(error)
        )
        warn(f"rank {rank} goes on without the check across hosts: {why}")
        if not meeting.token and not optional and "gloo" in choice.backend:
            with contextlib.suppress(Exception):
                _mend(rank, [], alone=True)
        return meeting.token

    message = verdict.get("mismatch") or verdict.get("problem")
    if not message:
        return meeting.token
    if optional and not verdict.get("mismatch"):
        warn(f"rank {rank}: {message} {WAY_OUT}")
        return None
    message += f" {SWITCH}=0 skips this check, and {WAY_OUT}"
    say(f"error: {message}")  # now, as the launcher kills the other ranks once one has failed
    meeting.part()
    raise ClusterError(message)


def _for_all(decide: Callable[[list[Any]], Any]) -> Callable[[list[Any]], list[Any]]:
    return lambda notes: [decide(notes)] * len(notes)


def _note(choice: Choice) -> verdicts.Note:
    if not is_on():
        return {}
    binding = network.gloo_binding()
    return {
        "host": socket.gethostname(),
        "machine": network.identity(),
        "backend": ",".join(sorted(choice.backend.split(","))),
        "reason": choice.reason,
        "address": binding.address if binding.address and not network.is_loopback(binding.address) else None,
        "source": _source_towards_master(),
        "error": binding.error,
    }


def _source_towards_master() -> str | None:
    master = os.environ.get("MASTER_ADDR")
    return network.source_towards(master) if master else None


def _mend(rank: int, peers: list[str], alone: bool = False) -> None:
    """On the master, MASTER_ADDR is often loopback too. So route towards a peer, and towards the master last."""
    binding = network.gloo_binding()
    if not binding.is_loopback:
        return
    for source in [*map(network.source_towards, peers), _source_towards_master()]:
        name = source and network.interface_with(source)
        if name:
            os.environ[network.IFNAME] = name
            say(f"rank {rank} sets {network.IFNAME}={name} ({source}), because {binding.origin}")
            return
    warn(
        f"rank {rank}: gloo will listen on loopback, because {binding.origin}, and no interface towards the peers "
        f"was found. {'If' if alone else 'As'} the job spans hosts, set {network.IFNAME}."
    )


def _probe(meeting: Meeting, note: verdicts.Note) -> str | None:
    """Listen where gloo will, and connect to the others. Returns what failed, on any rank."""
    address, port = network.gloo_binding().address, None
    notes: list[verdicts.Note] = []  # stays empty but on rank 0

    def assign(received: list[verdicts.Note]) -> list[Any]:
        notes.extend(received)
        return verdicts.assign_probes(received)

    with contextlib.ExitStack() as stack:
        if address and not network.is_loopback(address):
            with contextlib.suppress(OSError):  # as for a link-local address, which needs its scope
                port = stack.enter_context(network.listen(address)).getsockname()[1]
        mine = {"host": note["host"], "machine": note["machine"], "address": address, "port": port}
        targets = meeting.exchange(mine, assign, _STEP_WAIT)
        with ThreadPoolExecutor(max(len(targets), 1)) as pool:
            results = pool.map(lambda target: network.why_unreachable(target[1], target[2], _PROBE_WAIT), targets)
        failed = [(target[0], why) for target, why in zip(targets, results) if why]
        problem: str | None = meeting.exchange(
            failed, _for_all(lambda failures: verdicts.unreachable(notes, failures)), _STEP_WAIT
        )
    return problem


def _gloo_connects(meeting: Meeting, store: Any, rank: int, size: int) -> bool:
    """gloo opens each connection from one side, so it gets through some firewalls. Only a trial can tell."""
    import torch.distributed as dist

    seconds = min(3 + size / 16, 40)
    trial: list[Any] = []

    def connect() -> None:
        with contextlib.suppress(RuntimeError):
            own = dist.PrefixStore(f"{meeting.token}/trial", store)
            trial.append(dist.ProcessGroupGloo(own, rank, size, timeout=timedelta(seconds=seconds)))

    thread = threading.Thread(target=connect, daemon=True)  # gloo itself waits for five times its timeout
    thread.start()
    thread.join(seconds)
    return bool(meeting.exchange(bool(trial), _for_all(all), _STEP_WAIT))
