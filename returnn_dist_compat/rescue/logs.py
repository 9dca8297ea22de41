"""Find the first real cause in a log of any size. It reads a few megabytes at a time."""

from __future__ import annotations

import re
from typing import IO, Iterator, NamedTuple

from ..hooking.report import PREFIX
from .errors import KNOWN_ERRORS, KnownError

_CHUNK = 4 << 20
_CONTEXT = 256 << 10  # bytes before an error in which to look for its frames; RETURNN prints every local variable
_LONGEST_LINE = 2000  # bytes of a line that are shown
_NEW_ATTEMPT = b"Start Job: "  # Sisyphus appends each attempt to the same log
_COLOUR = re.compile(rb"\x1b\[[\d;]*[mK]")
_FRAME = re.compile(rb'File "([^"\n]{1,1000})", line \d')
# An exception's last line, after what torchrun, srun and mpirun put in front.
_EXCEPTION = re.compile(r"(\s*(\[[^\]]*\](<\w+>)?:?|\d+:))*\s*[\w.]*(Error|Exception)(:|\s*$)")
_OUR_TRACE = re.compile(re.escape(PREFIX.encode()) + rb"|dist_compat/[0-9a-f]{12}/")


class Cause(NamedTuple):
    error: KnownError | None  # None for an exception that is not in the table
    line: str
    line_number: int


class Reading(NamedTuple):
    """Of the last attempt in a log."""

    cause: Cause | None
    ran_with_us: bool
    worker_has_ended: bool


class _Attempt:
    def __init__(self) -> None:
        self.found: dict[KnownError | None, Cause] = {}
        self.unseen = {error.also_requires for error in KNOWN_ERRORS if error.also_requires}
        self.ran_with_us = self.worker_has_ended = False

    def search(self, text: bytes, start: int, lines_before: int) -> None:
        """`text[:start]` has been searched before, but for a symptom that its end has cut."""
        fresh = max(0, start - 200)
        # A training repeats a few lines with other numbers. Without digits and repeats, little is left to search.
        outline = b"\n".join(set(_without_digits(text[fresh:]).split(b"\n")))

        def positions(word: str) -> Iterator[int]:
            return _positions(text, word.encode(), fresh) if _without_digits(word.encode()) in outline else iter(())

        self.unseen = {signs for signs in self.unseen if not any(re.search(sign.encode(), text) for sign in signs)}
        self.ran_with_us |= b"dist_compat" in outline and bool(_OUR_TRACE.search(text, fresh))
        self.worker_has_ended |= b"Max resources: " in outline
        if any(error and not (error.is_secondary or error.also_requires) for error in self.found):
            return  # nothing later can come first

        def note(error: KnownError | None, position: int) -> None:
            number = lines_before + text.count(b"\n", start, max(start, position)) + 1
            if error not in self.found or number < self.found[error].line_number:
                self.found[error] = Cause(error, _line_at(text, position), number)

        for error in [error for error in KNOWN_ERRORS if error not in self.found]:
            for symptom in error.symptoms:
                for position in positions(symptom):
                    if f"{PREFIX}warning" not in _line_at(text, position) and _is_raised_in(error, text, position):
                        note(error, position)
                        break
        echoes = [symptom for error in KNOWN_ERRORS if error.is_secondary for symptom in error.symptoms]
        for word in ("Error", "Exception") if None not in self.found else ():
            for position in positions(word):
                line = _line_at(text, position)
                if _EXCEPTION.match(line) and not any(echo in line for echo in echoes):
                    note(None, position)
                    break

    def cause(self) -> Cause | None:
        def rank(cause: Cause) -> tuple[int, int, int]:
            if cause.error is None:
                return 1, cause.line_number, 0
            return 2 if cause.error.is_secondary else 0, cause.line_number, KNOWN_ERRORS.index(cause.error)

        causes = [cause for error, cause in self.found.items() if not (error and error.also_requires in self.unseen)]
        return min(causes, key=rank, default=None)


def read_log(file: IO[bytes]) -> Reading:
    """A known error comes before an unknown exception, and that before the echoes of the other ranks."""
    attempt, context, lines = _Attempt(), b"", 0
    while chunk := file.read(_CHUNK) + file.readline(_CONTEXT):
        if b"\x1b" in chunk:
            chunk = _COLOUR.sub(b"", chunk)
        earlier, marker, latest = chunk.rpartition(_NEW_ATTEMPT)
        if marker:
            attempt, context, lines = _Attempt(), b"", lines + earlier.count(b"\n")
        text = context + latest
        attempt.search(text, len(context), lines)
        context, lines = text[-_CONTEXT:], lines + latest.count(b"\n")
    return Reading(attempt.cause(), attempt.ran_with_us, attempt.worker_has_ended)


def _without_digits(text: bytes) -> bytes:
    return text.translate(None, b"0123456789")


def _positions(text: bytes, word: bytes, start: int) -> Iterator[int]:
    """The first few thousand, so that a log of nothing else takes no longer than any other."""
    for _ in range(2000):
        start = text.find(word, start) + 1
        if not start:
            return
        yield start - 1


def _line_at(text: bytes, position: int) -> str:
    before = text[max(0, position - _LONGEST_LINE // 2) : position].rpartition(b"\n")[2].rpartition(b"\r")[2]
    after = text[position : position + _LONGEST_LINE // 2].partition(b"\n")[0]
    return (before + after).decode(errors="replace").strip()


def _is_raised_in(error: KnownError, text: bytes, position: int) -> bool:
    if error.raised_in is None:
        return True
    files = _FRAME.findall(text, max(0, position - _CONTEXT), position)[-2:]
    return bool(re.search(error.raised_in, b"\n".join(files).decode(errors="replace")))
