"""The file of pins beside settings.py. docs/hashes.md has its format, which later releases read."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Collection, Iterable, Mapping, NamedTuple

from ..files import PINS, SIZE_LIMIT, replace_file
from .ids import hash_of, kind_of

_HEADING = "# returnn_dist_compat gives each job on the left the hash on the right. Keep this file."
_ID = r"(?:work/)?(\w[^\s.]*\.[A-Za-z0-9./_-]+?)/?"
_LINE = re.compile(rf"{_ID}\s+->\s+{_ID}")
_USUAL_HASH = re.compile(r"[A-Za-z0-9]{12}")


class Pin(NamedTuple):
    """A job that would have the id `new` gets the id `old`."""

    new: str
    old: str
    note: str = ""  # the job's alias or output


class Damaged(ValueError):
    """The file cannot be trusted. The text names the line."""


def read(setup: Path) -> dict[str, Pin]:
    """Return a setup's pins, by the new id."""
    pins: dict[str, Pin] = {}
    for number, line in enumerate(_lines(setup), 1):
        try:
            pin = _parse(line)
        except ValueError as error:
            raise Damaged(f"{PINS}, line {number}: {error}: {line.strip()[:300]}") from None
        if pin and pins.setdefault(pin.new, pin).old != pin.old:
            raise Damaged(f"{PINS}, line {number}: an earlier line gives {pin.new} another hash")
    return pins


def old_ids(pins: Mapping[str, Pin]) -> dict[str, str]:
    """Return the old id for each new one."""
    return {new: pin.old for new, pin in pins.items()}


def is_valid(new: str, old: str) -> bool:
    """Say whether a line with these ids would be read back. A folder moved aside fails this."""
    try:
        pin = _parse(line_of(Pin(new, old)))
    except ValueError:
        return False
    last_parts = [job.rpartition(".")[2] for job in (new, old)]  # a hash may be "MFCC.1iCsQth4X0wm"
    is_alike = new.count(".") == old.count(".") and not _differ_in_length(*last_parts)
    return pin == Pin(new, old) and is_alike


def change(setup: Path, remove: Collection[str], add: Iterable[Pin]) -> None:
    """Remove the pins of these new ids, and add others. All other lines stay as they are."""
    before = _lines(setup) or [_HEADING]
    lines = []
    for line in before:
        pin = _parse(line)
        if pin is None or pin.new not in remove:
            lines.append(line)
    lines += map(line_of, add)
    if lines != before:
        content = "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape")
        replace_file((setup / PINS).resolve(), content)  # it may be a link into a repository


def _lines(setup: Path) -> list[str]:
    """Return the lines of the setup's pins. A missing file has none."""
    path = setup / PINS
    if not os.path.lexists(path):
        return []
    try:
        if path.stat().st_size > SIZE_LIMIT:
            raise Damaged(f"{PINS} is larger than {SIZE_LIMIT} bytes")
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            return [line.rstrip("\n") for line in file]
    except OSError as error:
        raise Damaged(f"{PINS} cannot be read: {error.strerror}") from None


def _parse(line: str) -> Pin | None:
    """Return a line's pin, or None for a comment. Any other line raises ValueError."""
    text, _, note = line.partition("#")
    if not text.strip():
        return None
    found = _LINE.fullmatch(text.strip())
    if not found:
        raise ValueError('this is not "NEW_ID -> OLD_ID"')
    pin = Pin(found[1], found[2], note.strip())
    if kind_of(pin.new) != kind_of(pin.old):
        raise ValueError("the two ids are of different classes")
    if _differ_in_length(hash_of(pin.new), hash_of(pin.old)):
        raise ValueError("one hash is longer than the other")
    return pin


def _differ_in_length(first: str, second: str) -> bool:
    """Say whether one is a hash as Sisyphus makes them, and the other has another length."""
    return any(map(_USUAL_HASH.fullmatch, (first, second))) and len(first) != len(second)


def line_of(pin: Pin) -> str:
    """Return a pin as the file has it."""
    prefix = "work/" if pin.new.startswith("work/") else ""  # reading takes one such prefix off
    line = f"{prefix}{pin.new} -> {prefix}{pin.old}"
    if pin.note:
        return f"{line}  # {' '.join(pin.note.split())}"
    return line
