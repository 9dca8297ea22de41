"""The complete difference between two descriptions of a job's arguments."""

from __future__ import annotations

import os
import re
from typing import Iterator, Mapping, NamedTuple, Sequence

from .ids import digest

_ID_LENGTH = 8
_CONTEXT = 40  # characters before a change in a text, which say where it is
_MATCH = 2  # words that have to agree for two texts to be in step again
_WORD = re.compile(r"\s*(?:[\w.=+-]+|\S)|\s+")  # so "p=0.1" is one word


class Value(NamedTuple):
    """One plain value inside a job's arguments."""

    text: str
    key: str = ""  # the last part of its place, such as "bias" in `config['norm'].bias`
    is_string: bool = False  # if so, `text` is the string itself, and else a `repr`

    def shown(self) -> str:
        """Return the value as Python would print it."""
        return repr(self.text) if self.is_string else self.text


class Difference(NamedTuple):
    """One change in one place. A side is empty where it has no such place."""

    place: str
    old: str
    new: str

    @property
    def id(self) -> str:
        """The name by which the user accepts this change, in whichever place or job it is."""
        return digest((self.old, self.new))[:_ID_LENGTH]

    @property
    def change(self) -> str:
        """The old value beside the new one."""
        return f"{self.old or '(nothing)'} -> {self.new or '(nothing)'}"


def between(old: Mapping[str, Value], new: Mapping[str, Value]) -> Iterator[Difference]:
    """Yield every difference. Both sides hold their values by place."""
    for place in {**old, **new}:
        before, now = old.get(place), new.get(place)
        if before is None or now is None:
            yield Difference(place, _with_its_key(before), _with_its_key(now))
        elif before.is_string and now.is_string:
            yield from _in_text(place, before.text, now.text)
        elif before != now:
            yield Difference(place, before.shown(), now.shown())


def words_in(text: str) -> list[str]:
    """Split a text into words and signs, each with the spaces before it. Nothing is left out."""
    return _WORD.findall(text)


def _with_its_key(value: Value | None) -> str:
    """A new `bias=True` and a new `causal=True` are two changes, and get two ids."""
    if value is None:
        return ""
    return f"{value.key}={value.shown()}" if value.key else value.shown()


def _in_text(place: str, old: str, new: str) -> Iterator[Difference]:
    """Yield each run of words that differs. difflib would need quadratic time for a long config."""
    if old == new:
        return
    before, now = words_in(old), words_in(new)
    in_old = in_new = 0
    while in_old < len(before) or in_new < len(now):
        if before[in_old : in_old + 1] == now[in_new : in_new + 1]:
            in_old, in_new = in_old + 1, in_new + 1
            continue
        old_end, new_end = _next_match(before, in_old, now, in_new)
        removed, added = "".join(before[in_old:old_end]), "".join(now[in_new:new_end])
        same_start = os.path.commonprefix([removed, added])
        spaces = len(same_start) - len(same_start.lstrip())
        context = "".join(now[max(0, in_new - _CONTEXT) : in_new]) + added[:spaces]
        line = context.rstrip().rpartition("\n")[2][-_CONTEXT:].lstrip()
        where = f"{place}, after {line!r}" if line else place
        yield Difference(where, repr(removed[spaces:]), repr(added[spaces:]))
        in_old, in_new = old_end, new_end


def _next_match(
    old: Sequence[str], old_start: int, new: Sequence[str], new_start: int
) -> tuple[int, int]:
    """Return the nearest positions from which both texts agree. At the latest, they both end."""
    passed_in_old: dict[tuple[str, ...], int] = {}
    passed_in_new: dict[tuple[str, ...], int] = {}
    in_old, in_new = old_start, new_start
    while True:
        old_words = tuple(old[in_old : in_old + _MATCH])
        new_words = tuple(new[in_new : in_new + _MATCH])
        passed_in_old.setdefault(old_words, in_old)
        passed_in_new.setdefault(new_words, in_new)
        if new_words in passed_in_old:
            return passed_in_old[new_words], passed_in_new[new_words]
        if old_words in passed_in_new:
            return passed_in_old[old_words], passed_in_new[old_words]
        in_old, in_new = in_old + 1, in_new + 1
