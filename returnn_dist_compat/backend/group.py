"""Build the default group after the preflight check, and see its gloo safely to the exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import time
import weakref
from datetime import timedelta
from typing import Any, Iterator

import torch.distributed as dist

from ..cluster import ClusterError, preflight, probes
from ..cluster.exchange import Exchange
from ..cluster.preflight import Status
from ..hooking import settings
from ..hooking.patching import Function, failing_open, importers, until_uninstall
from ..hooking.report import as_action, say, tagged, warn, warn_once
from . import torch_internals
from .mapping import Choice, Fallback
from .torch_internals import Creation

# Up to torch 2.7 a group frees its gloo with the GIL held, and can deadlock with gloo's threads.
# A gloo that is held here is freed just after its group, and without the GIL.
gloos: weakref.WeakKeyDictionary[object, object] = weakref.WeakKeyDictionary()


def announce(
    who: str, requested: object, choice: Choice, refusal: str | None, fix: str | None = None
) -> None:
    """Say which backend a group gets. `fix` names the fix, if stock would have used another."""
    if refusal:
        say(f"{who} stops: {refusal}")
        return
    if requested and requested != "undefined":
        asked = repr(requested)
    else:
        asked = "no backend"
    line = f"{who} asked for {asked}, uses {choice.backend!r}: {choice.reason}"
    if fix:
        line = as_action(fix, line)
    if isinstance(choice, Fallback):
        warn_once(line)
    else:
        say(line)


def give_timeout_to_later_groups(timeout: timedelta) -> None:
    """Cover the groups that name no timeout, such as the DataLoader's for each evaluation set."""

    def new_group(original: Function, *args: Any, **kwargs: Any) -> object:
        if not args[1:] and kwargs.get("timeout") is None:
            kwargs["timeout"] = timeout
        return original(*args, **kwargs)

    for module in importers(dist, "new_group"):
        until_uninstall.wrap(module, "new_group", new_group)


@contextlib.contextmanager
def preflight_check(choice: Choice, refusal: str | None) -> Iterator[None]:
    """Run the check for the group that torch builds inside the block."""
    if choice.backend == "mpi":
        torch_internals.let_mpi_serve_cuda(until_uninstall)
        until_uninstall.wrap(dist, "new_group", _explain_missing_store)
    with torch_internals.intercepting_creation(
        lambda creation: build(creation, choice.backend, choice, refusal)
    ):
        yield


def _explain_missing_store(new_group: Function, *args: Any, **kwargs: Any) -> object:
    """Run `new_group`, and name the cause where "mpi" keeps a gloo group from starting."""
    try:
        return new_group(*args, **kwargs)
    except RuntimeError as error:
        if kwargs.get("backend") != "gloo":
            raise
        text = (
            'With "mpi" alone torch has no store, so it cannot make a gloo group, as its '
            "DataLoader does."
        )
        raise ClusterError(
            tagged("mpi-alone", f"{text} Set {settings.BACKEND}=cpu:mpi,cuda:mpi.")
        ) from error


def build(
    creation: Creation, backend: str, choice: Choice, refusal: str | None, check: bool = True
) -> object:
    """Return the group. `backend` is for torch to build, and `choice` is what the ranks compare."""
    has_peers = creation.is_default and creation.size > 1 and backend != "fake"
    if check and has_peers and settings.preflight_is_on():
        prefix = _check_with_peers(creation, choice, refusal)
    else:
        prefix = None
    if refusal:
        raise ClusterError(refusal)
    group = creation.build(backend, prefix)
    with failing_open("cannot see the backends of this torch's groups"):
        if group and torch_internals.cpu_backend(group) == "gloo":
            gloos[group] = torch_internals.registered_gloo(group)
    return group


def is_on_one_host(creation: Creation) -> bool:
    """Say whether the launcher has put all ranks of the group on this host."""
    return os.environ.get("LOCAL_WORLD_SIZE", "").strip() == str(creation.size)


def _check_with_peers(creation: Creation, choice: Choice, refusal: str | None) -> str | None:
    """Run the preflight check. Return a new store prefix, on all ranks or on none."""
    exchange = Exchange(creation.store, creation.rank, creation.size)
    status, reason = preflight.run(exchange, choice, creation.timeout, refusal)
    if status in (Status.MUST_STOP, Status.GLOO_CANNOT_CONNECT):
        preflight.stop_all_ranks(exchange, reason)
    if status is Status.PEER_WENT_ON and isinstance(choice, Fallback):
        problem = (
            f"Rank {creation.rank} cannot use NCCL ({choice.reason}), and a peer may be using it: "
            f"{reason}."
        )
        advice = f"If all ranks are meant to use gloo, set {settings.BACKEND}=gloo."
        raise ClusterError(tagged("backends-differ", f"{problem} {advice}"))
    if status is not Status.PASSED:
        warn(f"rank {creation.rank} goes on without the preflight check: {reason}")
        if not exchange.token and "gloo" in choice.backend and not is_on_one_host(creation):
            with contextlib.suppress(Exception):
                if not probes.select_gloo_interface(creation.rank, []):
                    warn(
                        f"rank {creation.rank}: gloo will listen on loopback. Across hosts, set "
                        "GLOO_SOCKET_IFNAME."
                    )
    return exchange.token


@atexit.register
def _let_gloo_finish() -> None:
    """Pause at the exit, as gloo's threads need the GIL just after each collective.

    If Python is shutting down by then, the process aborts. torch has no way to wait for the
    threads.
    """
    if gloos:
        time.sleep(0.1)
