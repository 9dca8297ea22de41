"""Read the last attempt in a log of any size, a few megabytes at a time."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from pathlib import Path
from typing import IO, AbstractSet, NamedTuple

from ..hooking.report import PREFIX, as_action
from ..sisyphus import banner
from ..sisyphus.banner import Banner
from ..sisyphus.files import SIZE_LIMIT
from .errors import InLog, Kind
from .events import CONTEXT, Cause, Event, is_an_exception, scheduler_ends, what_has_ended_the_job
from .known_errors import KNOWN_ERRORS

# Words that say something about an attempt, wherever they stand in it.
RAN_WITH_US = (PREFIX, "dist_compat/")
WAS_REDIRECTED = as_action("sisyphus_jobs", "")
HAS_BEGUN = "Starting subtask for"
HAS_ENDED = "Max resources: "
WAS_CANCELLED = "error: *** JOB "
HAS_FAILED = ("Job failed, traceback:", "Executed command failed:")
NAMES_A_SCRIPT = ("/rnn.py", "/tools/")
HAS_FINISHED = "Job finished successfully"
IS_TRUSTED = "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD detected"

_CHUNK = 4 << 20
_MOST_ERRORS = 100  # that are looked at, at either end of the log
_MOST_ALIKE = 8  # lines that differ only in their numbers, at either end
_BEFORE_THE_COMMAND = "ERROR: Cmd: "
_LONGEST_FACT = 8000  # characters that are kept from the place of a fact
_NEW_ATTEMPT = "Start Job: "  # Sisyphus may append each attempt to the same log
_BEFORE_A_NODE = ("Node failure on ", "Hostname: ", ", node='")  # the most telling first
_COLOUR = re.compile(r"\x1b\[[\d;]{0,40}[mK]")
_NODE = re.compile(r"[^\s']{1,255}")
# Lines that only say that something else has failed.
_NO_CAUSE = (
    "ChildFailedError",
    "CalledProcessError",
    f"{PREFIX}warning",
    " = <local>",
    " = <global>",
)
_NOT_TELLING = re.compile(
    r"Run time: |ERROR: (?:Executed|Cmd|Args|Return)|^ {1,40}\w{1,40} {0,40}: "
)


def _shape(text: str) -> bytes:
    """A training repeats a few lines with other numbers. Without digits, few are left to search."""
    return text.encode().translate(None, b"0123456789")


def _by_shape(phrases: set[str]) -> dict[bytes, list[str]]:
    """Group the phrases that look the same to the quick search."""
    found: dict[bytes, list[str]] = {}
    for phrase in phrases:
        found.setdefault(_shape(phrase), []).append(phrase)
    return found


_SYMPTOMS: set[bytes] = set()
_facts = {*RAN_WITH_US, WAS_REDIRECTED, HAS_BEGUN, HAS_ENDED, HAS_FINISHED, IS_TRUSTED}
_facts.update([banner.START, *_BEFORE_A_NODE, _BEFORE_THE_COMMAND, WAS_CANCELLED])
_facts.update([*HAS_FAILED, *NAMES_A_SCRIPT])
for _error in KNOWN_ERRORS:
    _SYMPTOMS.update(map(_shape, _error.symptoms))
    _facts.update(_error.words_of(InLog))
_FACTS = _by_shape(_facts)


class Reading(NamedTuple):
    """What the last attempt in a log says."""

    cause: Cause | None = None
    facts: AbstractSet[str] = frozenset()  # those of the words above that it holds
    banner: Banner | None = None
    node: str | None = None
    last_lines: tuple[str, ...] = ()
    command: str = ""  # the one that has failed, as Sisyphus prints it
    scheduler_ends: AbstractSet[Kind] = frozenset()


class _Attempt:
    """Collects the errors and the facts of one attempt, a part of the log at a time."""

    def __init__(self) -> None:
        self._events: list[Event] = []
        self._facts: dict[str, str] = {}  # each with the start of the text at its first place

    def search(self, text: str, start: int, lines_before: int) -> None:
        """`text[:start]` has been searched before."""
        shapes = _shape(text[start:]).split(b"\n")
        distinct = set(shapes)
        words = b" ".join(set(b" ".join(distinct).split()))
        self._note_facts(text, words)
        indices = _telling_lines(shapes, distinct, words)
        lines = text[start:].split("\n") if indices else []  # most of a log is spared the split
        position = start
        for previous, index in zip([0, *indices], indices):
            position += sum(map(len, lines[previous:index])) + index - previous
            if not any(phrase in lines[index] for phrase in _NO_CAUSE):
                self._events.append(Event(text, position, lines[index], lines_before + index + 1))
        del self._events[_MOST_ERRORS:-_MOST_ERRORS]
        for event in self._events:
            if event.end >= 0 and not event.has_gone_on:
                event.look_for_progress(text)
                event.end -= max(0, len(text) - CONTEXT)  # where it lies in the next text

    def _note_facts(self, text: str, words: bytes) -> None:
        """`words` are the text's distinct words without digits, which rule most facts out."""
        for shape, facts in _FACTS.items():
            if not _may_hold(words, shape):
                continue
            for fact in facts:
                if fact not in self._facts and (place := text.find(fact)) >= 0:
                    self._facts[fact] = text[place : place + _LONGEST_FACT]

    def reading(self, end_of_the_text: str) -> Reading:
        """Sum the attempt up, once all of it has been searched."""
        has_finished = HAS_FINISHED in self._facts
        cause = None if has_finished else what_has_ended_the_job(self._events, self._facts)
        command = self._facts.get(_BEFORE_THE_COMMAND, "").partition("\n")[0]
        return Reading(
            cause=cause,
            facts=frozenset(self._facts),
            banner=Banner.parse(self._facts.get(banner.START, "")),
            node=self._node(cause),
            last_lines=_last_telling_lines(end_of_the_text),
            command=command[len(_BEFORE_THE_COMMAND) :].strip(),
            scheduler_ends=scheduler_ends(self._events, self._facts),
        )

    def _node(self, cause: Cause | None) -> str | None:
        """Return the name of the node on which the attempt has failed, or else has run."""
        places = [self._facts[it][len(it) :] for it in _BEFORE_A_NODE if it in self._facts]
        if cause and " CANCELLED" in cause.line:
            places.append(cause.line.partition(" ON ")[2])
        for place in places:
            if found := _NODE.match(place):
                return found[0]
        return None


def _may_hold(words: bytes, shape: bytes) -> bool:
    """Say whether a text with these words can hold the phrase. That is quicker than a search."""
    return all(word in words for word in shape.split())


def _telling_lines(shapes: list[bytes], distinct: set[bytes], words: bytes) -> list[int]:
    """Return the indices of the lines with a symptom or an exception. Of many alike, only some."""
    alike: dict[bytes, list[int]] = {}
    for symptom in _SYMPTOMS:
        if _may_hold(words, symptom):
            alike.update((shape, []) for shape in distinct if symptom in shape)
    for word in (b"Error", b"Exception", b"what():"):
        if word in words:
            for shape in distinct:
                if word in shape and is_an_exception(shape[:500].decode(errors="replace")):
                    alike[shape] = []
    if not alike:
        return []
    for index in itertools.compress(itertools.count(), map(alike.__contains__, shapes)):
        alike[shapes[index]].append(index)
    chosen: set[int] = set()
    for found in alike.values():
        chosen.update(found[:_MOST_ALIKE], found[-_MOST_ALIKE:])
    indices = sorted(chosen)
    return sorted({*indices[:_MOST_ERRORS], *indices[-_MOST_ERRORS:]})


def _last_telling_lines(text: str) -> tuple[str, ...]:
    """Return the last five lines, without rules and Sisyphus's own reports."""
    lines = (line[:300] for line in reversed(text.splitlines()) if line.strip(" \t=#-"))
    last = itertools.islice(itertools.filterfalse(_NOT_TELLING.search, lines), 5)
    return tuple(reversed(list(last)))


def read_log(file: IO[bytes]) -> Reading:
    """Read a log to its end."""
    attempt = _Attempt()
    context = ""
    lines = 0
    while chunk := (file.read(_CHUNK) + file.readline(CONTEXT)).decode(errors="replace"):
        if "\x1b" in chunk:
            chunk = _COLOUR.sub("", chunk)
        start = _start_of_the_last_attempt(chunk)
        if start is not None:
            attempt = _Attempt()
            context = ""
            lines += chunk.count("\n", 0, start)
            chunk = chunk[start:]
        text = context + chunk
        cut_line = max(context.rfind("\n") + 1, len(context) - 200)  # which is searched again
        attempt.search(text, cut_line, lines)
        context = text[-CONTEXT:]
        lines += chunk.count("\n")
    return attempt.reading(context)


def _start_of_the_last_attempt(text: str) -> int | None:
    start = text.rfind(_NEW_ATTEMPT)
    if start < 0:
        return None
    with_banner = text.rfind(banner.START, max(0, start - 1000), start)  # our line comes first
    return with_banner if with_banner >= 0 else start


def read_end(log: Path) -> Reading:
    """Read the last megabytes of a log, if it can be read."""
    if os.path.isfile(log):  # a pipe would block
        with contextlib.suppress(OSError), log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - SIZE_LIMIT))
            return read_log(file)
    return Reading()
