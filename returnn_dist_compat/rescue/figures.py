"""The two kinds of line in which the figures, and not the words, tell one cause from another."""

from __future__ import annotations

import re
from typing import Iterable

_BYTES = {"bytes": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
_AMOUNT = r"(\d{1,15}\.?\d{0,3}) (bytes|[KMG]iB)"
# torch 2.0 has the first form of each, and later ones the second. torch 2.1 writes "capacty".
_TOTAL = [re.compile(f"{_AMOUNT} total capacity"), re.compile(f"total capaci?ty of {_AMOUNT}")]
_OWN = [
    re.compile(f"{_AMOUNT} (?:already allocated|is allocated by PyTorch)"),
    re.compile(f"{_AMOUNT} is reserved by PyTorch but unallocated"),
    re.compile(f"Tried to allocate {_AMOUNT}"),
]
_RESERVED_IN_TOTAL = re.compile(f"{_AMOUNT} reserved in total")
_WORK = re.compile(r"WorkNCCL\(SeqNum=(\d{1,20}), OpType=(\w{1,40})(?:, NumelIn=(\d{1,20}))?")
_SAME_SIZE_ON_ALL_RANKS = ("ALLREDUCE", "BROADCAST", "REDUCE")
_POINT_TO_POINT = ("SEND", "RECV", "COALESCED")  # here two ranks make different calls by design


def own_share_of_gpu(line: str) -> float | None:
    """Return what this process holds and has asked for, as a share of the GPU's memory."""
    total = max(_bytes_in(line, pattern) for pattern in _TOTAL)
    if not total or not _OWN[0].search(line):
        return None
    allocated, unallocated, wanted = (_bytes_in(line, pattern) for pattern in _OWN)
    return (max(allocated + unallocated, _bytes_in(line, _RESERVED_IN_TOTAL)) + wanted) / total


def _bytes_in(line: str, pattern: re.Pattern[str]) -> float:
    """Return the amount of memory that the pattern finds in a line, or 0."""
    found = pattern.search(line)
    return float(found[1]) * _BYTES[found[2]] if found else 0


def disagreeing_lines(lines: Iterable[str]) -> list[str]:
    """Return a watchdog's line for each of the different collectives with one sequence number."""
    by_number: dict[str, dict[tuple[str, str], str]] = {}
    for line in lines:
        work = _WORK.search(line)
        if work and work[2] not in _POINT_TO_POINT:
            size = work[3] if work[2] in _SAME_SIZE_ON_ALL_RANKS else ""
            by_number.setdefault(work[1], {}).setdefault((work[2], size), line)
    return next((list(calls.values()) for calls in by_number.values() if len(calls) > 1), [])
