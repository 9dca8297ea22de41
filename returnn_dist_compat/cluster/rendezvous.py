"""Ranks that no torchrun has started find rank 0, and the port of its store.

No port is safe to pick blindly, since jobs share nodes. So the job's name gives a few ports. Rank 0
listens on the first that is free, and greets each caller with a digest of that name. The others try
the ports until they hear their own job's. Once all have answered, rank 0 starts torch's store on a
port that the system picks, and tells them.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from ..hooking import settings
from ..hooking.patching import intercepting
from ..hooking.report import shortened, tagged, warn
from . import ClusterError, network
from .launchers import RankInfo
from .libuv import with_or_without_libuv

TIMEOUT = 45  # seconds, so that with Python's start a failure comes within a minute
# Below torchrun's own, and below those that Linux gives to outgoing connections.
_PORTS = range(20000, 29400)
_TRIES = 8
_REPLY_WAIT = 1  # seconds for a connection, or for one line

# torch's `env://` finds a server of the same process by its port, for as long as that server lives.
_stores: list[Any] = []


class Master(NamedTuple):
    """Where rank 0's store listens."""

    address: str
    port: int
    own_address: str  # this host's, as the others can reach it


def meet(
    info: RankInfo, host: str | None = None, port: int | None = None, timeout: float = TIMEOUT
) -> Master:
    """Find the other ranks. Every rank calls this. `host` and `port` are the user's, if any."""
    search = _Search(info, host, port, timeout)
    if info.rank:
        return search.call_rank_0()
    return search.greet_the_others()


class _Search:
    def __init__(self, info: RankInfo, host: str | None, port: int | None, timeout: float) -> None:
        self._info = info
        self._host = host
        self._port = port
        self._timeout = timeout
        # Two jobs with the same command and folder would spoil each other's files anyway.
        job = info.rendezvous.job or repr((os.getcwd(), sys.argv))
        digest = hashlib.sha256(os.fsencode(f"{job}/{info.size}")).hexdigest()
        self._greeting = f"returnn_dist_compat {digest[:32]}"
        self._ports = [port] if port else _ports_for(digest)
        self._is_local = info.size == info.local_size and not host
        self._needs_note = info.rendezvous.is_a_guess and not (self._is_local or host)
        # Where mpirun does not say which host has rank 0, rank 0 leaves its addresses in the shared
        # home folder.
        self._note = Path(os.path.expanduser("~"), ".cache", "returnn_dist_compat", digest[:32])
        self._start = time.monotonic()
        self._warned = False

    def greet_the_others(self) -> Master:
        with contextlib.ExitStack() as stack:
            callers = self._wait_for_callers(stack)
            reached_at = [_address(connection.getsockname()) for connection in callers.values()]
            from_outside = [address for address in reached_at if not network.is_loopback(address)]
            address = [*from_outside, "127.0.0.1"][0]
            store = open_store("127.0.0.1", self._port or 0, is_master=True)
            _stores.append(store)
            _tell(callers, store.port)
        return Master(address, store.port, address)

    def _wait_for_callers(self, stack: contextlib.ExitStack) -> dict[int, socket.socket]:
        """Return a connection to each other rank, which `stack` will close."""
        callers: dict[int, socket.socket] = {}
        with self._listen() as listener, self._leaving_a_note():
            where = f"{socket.gethostname()}, port {listener.getsockname()[1]}"
            while True:
                # A rank that answers too late must find its connection closed, and call again.
                with contextlib.suppress(OSError, ValueError), listener.accept()[0] as connection:
                    connection.settimeout(_REPLY_WAIT)
                    _send(connection, self._greeting)
                    rank = _receive(connection)
                    if isinstance(rank, int) and 0 < rank < self._info.size:
                        callers[rank] = stack.enter_context(connection.dup())
                missing = [str(rank) for rank in range(1, self._info.size) if rank not in callers]
                if not missing:
                    return callers
                ranks = shortened(missing, ", ", most=16)
                what = f"rank 0 has waited on {where}, and these ranks have not called: {ranks}"
                if problem := self._overdue(what):
                    _tell(callers, problem)
                    raise ClusterError(problem)

    def _hosts_to_try(self) -> list[str]:
        """Return the hosts on which rank 0 may be listening."""
        if self._host:  # the user's MASTER_ADDR
            return [self._host]
        if self._is_local:
            return ["127.0.0.1"]
        if self._info.launcher == "srun":
            return [_address_from_slurm(node) for node in self._info.rendezvous.hosts]
        return list(self._info.rendezvous.hosts)

    def call_rank_0(self) -> Master:
        failures: dict[str, str] = {}
        hosts = self._hosts_to_try()
        while True:
            for host in dict.fromkeys([*self._noted_hosts(), *hosts]):
                for port in self._ports:
                    try:
                        return self._call(host, port)
                    except (OSError, ValueError) as error:
                        failures[host] = getattr(error, "strerror", None) or str(error)
                    self._raise_if_overdue(failures)
            self._raise_if_overdue(failures)
            time.sleep(min(0.02 + (time.monotonic() - self._start) / 20, 1))

    def _call(self, host: str, port: int) -> Master:
        """Greet rank 0 at this address, and wait for the port of its store."""
        with socket.create_connection((host, port), _REPLY_WAIT) as connection:
            if _receive(connection) != self._greeting:
                raise ValueError("another program answers")
            _send(connection, self._info.rank)
            connection.settimeout(self._timeout + 10)
            reply = _receive(connection)
            if not isinstance(reply, int):
                raise ClusterError(reply)
            own_address = _address(connection.getsockname())
            return Master(_address(connection.getpeername()), reply, own_address)

    def _raise_if_overdue(self, failures: dict[str, str]) -> None:
        places = [f"on {host} ({why})" for host, why in failures.items()]
        if self._needs_note:
            places.append(f"in {self._note}")
        ports = ", ".join(map(str, self._ports))
        problem = self._overdue(
            f"rank {self._info.rank} has looked for rank 0 {', '.join(places)}, at ports {ports}"
        )
        if problem:
            raise ClusterError(problem)

    def _overdue(self, what: str) -> str | None:
        """Return the error once the time is up. With a longer timeout, warn once after 45 s."""
        waited = time.monotonic() - self._start
        text = _failure(
            f"for {waited:.0f} s, {what}. Check the firewall between the hosts, or set MASTER_ADDR "
            f"and MASTER_PORT. If ranks are just slow to start, set {settings.TIMEOUT}"
        )
        if waited > self._timeout:
            return text
        if waited > TIMEOUT and not self._warned:
            self._warned = True
            warn(f"still waiting. {text}")
        return None

    def _listen(self) -> socket.socket:
        """Listen on the first of this job's ports that is free."""
        address = "127.0.0.1" if self._is_local else ""
        is_dual = not self._is_local and socket.has_dualstack_ipv6()
        for port in self._ports:
            with contextlib.suppress(OSError):
                listener = socket.create_server(
                    (address, port),
                    family=socket.AF_INET6 if is_dual else socket.AF_INET,
                    backlog=self._info.size + 16,
                    dualstack_ipv6=is_dual,
                )
                listener.settimeout(_REPLY_WAIT)
                return listener
        ports = ", ".join(map(str, self._ports))
        problem = f"on {socket.gethostname()}, rank 0 cannot listen on any of the ports {ports}"
        raise ClusterError(_failure(f"{problem}. Set MASTER_PORT to a free one"))

    @contextlib.contextmanager
    def _leaving_a_note(self) -> Iterator[None]:
        """Keep this host's addresses in the home folder meanwhile, if the ranks need them."""
        with contextlib.ExitStack() as stack:
            if self._needs_note:
                with contextlib.suppress(OSError):  # the others still try the host of mpirun
                    self._note.parent.mkdir(parents=True, exist_ok=True)
                    self._note.write_text(json.dumps(_names_of_this_host()), "ascii")
                    stack.callback(self._note.unlink, missing_ok=True)
            yield

    def _noted_hosts(self) -> list[str]:
        """Return the addresses that rank 0 has left in the home folder, if any."""
        with contextlib.suppress(OSError, ValueError):
            # Over NFS, a listing is fresher than a remembered "no such file".
            if self._needs_note and self._note.name in os.listdir(self._note.parent):
                return list(json.loads(self._note.read_text("ascii")))
        return []


def _names_of_this_host() -> list[str]:
    names = [socket.gethostname()]
    for addresses in (network.interfaces() or {}).values():
        names += [it for it in addresses if "%" not in it and not network.is_loopback(it)]
    return names


def _ports_for(digest: str) -> list[int]:
    """Return the ports that all ranks of one job try, in the same order."""
    numbers = [int(digest[8 * index :][:8], 16) for index in range(_TRIES)]
    return [_PORTS[number % len(_PORTS)] for number in numbers]


def _failure(why: str) -> str:
    return tagged("no-rendezvous", f"The ranks cannot find each other: {why}.")


def _address_from_slurm(node: str) -> str:
    """Return an address for a node, whose name in Slurm need not resolve.

    A container may lack `scontrol`.
    """
    with contextlib.suppress(OSError, UnicodeError):
        socket.getaddrinfo(node, None)
        return node
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        shown = subprocess.run(
            ["scontrol", "show", "node", node], capture_output=True, text=True, timeout=10
        ).stdout
        return next(iter(re.findall(r"NodeAddr=(\S+)", shown)), node)
    return node


def open_store(address: str, port: int, is_master: bool = False) -> Any:
    """Start torch's store, or connect to it."""
    import torch.distributed as dist

    with intercepting(dist.TCPStore, "__init__", with_or_without_libuv):
        timeout = timedelta(seconds=60)
        return dist.TCPStore(
            address, port, None, is_master, timeout, wait_for_workers=False, multi_tenant=is_master
        )


def _address(socket_address: tuple[str, ...]) -> str:
    """Return the host of a socket's address, with IPv4 in its plain form."""
    return re.sub(r"^::ffff:(?=\d+\.)", "", socket_address[0])


def _tell(callers: dict[int, socket.socket], reply: int | str) -> None:
    """Send each caller the store's port, or else the text of an error."""
    for connection in callers.values():
        with contextlib.suppress(OSError):
            _send(connection, reply)


def _send(connection: socket.socket, value: int | str) -> None:
    connection.sendall(json.dumps(value).encode() + b"\n")


def _receive(connection: socket.socket) -> object:
    """Read one value. Each side sends one line and then waits, so the buffer loses nothing."""
    with connection.makefile("rb") as stream:
        return json.loads(stream.readline(4096))
