"""This host's addresses, as gloo sees them. None stands for "cannot tell"."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import sys
from typing import Any, Mapping, NamedTuple

IFNAME = "GLOO_SOCKET_IFNAME"


class Binding(NamedTuple):
    """Where gloo would listen on this host."""

    address: str | None  # where gloo would listen
    origin: str  # why there
    is_accidental_loopback: bool = False  # a user's own choice is never changed
    error: str | None = None  # why gloo would refuse to start


def gloo_binding(env: Mapping[str, str] = os.environ) -> Binding:
    """Work out where gloo would listen, in the way that torch does."""
    transport = env.get("GLOO_DEVICE_TRANSPORT", "TCP")
    if not transport.upper().startswith(("TCP", "UV")):
        return Binding(None, f"GLOO_DEVICE_TRANSPORT is {transport}")
    names = env.get(IFNAME, "")
    if len(names) > 1:  # torch ignores a shorter value
        return _binding_by_interface(names)
    return _binding_by_host_name()


def _binding_by_interface(names: str) -> Binding:
    """Return the first address of the first interface that the user has named."""
    origin = f"{IFNAME} is {names!r}"
    real = interfaces()
    if real is None:
        return Binding(None, origin)
    wanted = names.rstrip(",").split(",")
    unknown = ", ".join(repr(name) for name in wanted if name not in real)
    if unknown:
        listing = ", ".join(f"{name} ({addresses[0]})" for name, addresses in real.items())
        error = f"{origin}, but there is no interface {unknown}; it has {listing}"
        return Binding(None, origin, error=error)
    return Binding(real[wanted[0]][0], origin)


def _binding_by_host_name() -> Binding:
    """Return the address that gloo takes where no interface is named."""
    hostname = socket.gethostname()
    with contextlib.suppress(OSError, UnicodeError):
        for *_, found in socket.getaddrinfo(hostname, None, type=socket.SOCK_STREAM):
            address = _with_scope(found)
            # gloo takes the first address that it can bind.
            with contextlib.suppress(OSError), listen(address):
                origin = f"the name {hostname} resolves to {address}"
                return Binding(address, origin, is_accidental_loopback=is_loopback(address))
    origin = f"the name {hostname} resolves to no address of this host"
    return Binding("127.0.0.1", origin, is_accidental_loopback=True)


def is_loopback(address: str) -> bool:
    """Say whether no other host can reach this address."""
    return ipaddress.ip_address(address.partition("%")[0]).is_loopback


def _with_scope(found: tuple[Any, ...]) -> str:
    """Return an address as text, and a link-local one with the number of its interface.

    gloo sends that number to its peers, so we do as well.
    """
    address = str(found[0]).partition("%")[0]
    if any(found[3:]):  # only IPv6 has this field
        return f"{address}%{found[3]}"
    return address


def source_towards(peer: str) -> str | None:
    """Return the address that reaches `peer`, unless that is loopback. This sends nothing."""
    with contextlib.suppress(OSError, UnicodeError):
        targets = socket.getaddrinfo(peer.strip("[]"), 9, type=socket.SOCK_DGRAM)
        for family, kind, _, _, target in targets:
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(target)
                source = _with_scope(probe.getsockname())
                if is_loopback(source):
                    return None
                return source
    return None


def interfaces() -> dict[str, list[str]] | None:
    """Return each interface's addresses, in the order of getifaddrs(3), which gloo also uses."""
    if not sys.platform.startswith("linux"):
        return None
    try:
        import ctypes
    except ImportError:  # a Python built without libffi
        return None

    class Entry(ctypes.Structure):
        _fields_ = [
            ("next", ctypes.c_void_p),
            ("name", ctypes.c_char_p),
            ("flags", ctypes.c_uint),
            ("address", ctypes.c_void_p),
        ]

    libc = ctypes.CDLL(None)
    first = ctypes.c_void_p()
    if libc.getifaddrs(ctypes.byref(first)):
        return None
    found: dict[str, list[str]] = {}
    # The offset and the length of the address within a sockaddr.
    places: dict[Any, tuple[int, int]] = {
        socket.AF_INET: (4, 4),
        socket.AF_INET6: (8, 16),
    }
    pointer = first.value
    while pointer:
        entry = Entry.from_address(pointer)
        if entry.address:
            family = ctypes.c_ushort.from_address(entry.address).value
        else:
            family = socket.AF_UNSPEC.value
        if family in places:
            offset, length = places[family]
            address = socket.inet_ntop(family, ctypes.string_at(entry.address + offset, length))
            if family == socket.AF_INET6:
                scope = ctypes.c_uint32.from_address(entry.address + 24).value
            else:
                scope = 0
            name = os.fsdecode(entry.name)
            found.setdefault(name, []).append(_with_scope((address, 0, 0, scope)))
        pointer = entry.next
    libc.freeifaddrs(first)
    return found


def identity() -> str:
    """Return a name for all processes that share a loopback. Containers share host names."""
    try:
        with open("/proc/sys/kernel/random/boot_id", encoding="ascii") as boot:
            return f"{boot.read().strip()}/{os.readlink('/proc/self/ns/net')}"
    except OSError:
        return socket.gethostname()


def listen(address: str) -> socket.socket:
    """Listen on a free port at this address."""
    family, local = socket_address(address, 0)
    return socket.create_server(local, family=family)


def socket_address(address: str, port: int) -> tuple[socket.AddressFamily, Any]:
    """Return what a socket takes. `address` may come from a peer, and is never looked up."""
    family, *_, found = socket.getaddrinfo(
        address, port, type=socket.SOCK_STREAM, flags=socket.AI_NUMERICHOST
    )[0]
    return family, found
