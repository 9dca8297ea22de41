"""The errors in one attempt of a job, and which of them has ended it.

Every repeat in a pattern of rescue/ has an upper bound and holds no other, so each search takes
linear time. A test holds that.
"""

from __future__ import annotations

import re
from typing import Container, NamedTuple, Sequence

from . import figures
from .errors import Error, Kind, Near, Scene
from .known_errors import KNOWN_ERRORS

CONTEXT = 256 << 10  # characters in which to look for frames; RETURNN prints every local variable
_WITHOUT_A_HEADER = 8000  # the same, where no line says "Traceback"
_NEAR = 1500  # characters on either side of a symptom
_MOST_LABELS = 6

# As Python prints a frame, and as IPython does.
_FRAME = re.compile(r'File "?([^"\n]{1,1000}?)(?:", line |:)\d{1,9}(?:, in ([^\s(]{0,200}))?')
# As torchrun, torch, mpirun and srun label a rank's lines.
_RANK = re.compile(r" {0,20}(?:\[(?:default|rank|\d{1,9},)(\d{1,9})\]|(\d{1,9}): )")
_LABEL = re.compile(r" {0,20}(?:\[[^\]]{0,100}\](?:<\w{1,20}>)?:?|\d{0,9}:)")
_EXCEPTION = re.compile(r"[\w.]{0,200}(?:Error|Exception)(?::|$)|what\(\):")
_PROGRESS = re.compile(
    r"(?i)\n(?:\[default(\d{1,9})\]:| {0,20}(\d{1,9}): )?"
    r"(?:\w[^\n*]{0,60}?)?\b(?:step|epoch|batch|iteration) \d"
)
_ASIDES = ("Exception ignored", "in atexit", "direct cause", "in sys.excepthook")


class Cause(NamedTuple):
    """The line that has ended a job."""

    error: Error | None  # None for an exception that we do not know
    line: str
    line_number: int
    frames: Sequence[str]
    lines_of_ranks: Sequence[str] = ()  # which show that the ranks have made different collectives

    @property
    def kind(self) -> Kind:
        """What it says about the attempt."""
        return self.error.kind if self.error else Kind.LASTING

    def is_below(self, *words: str) -> bool:
        """Say whether a frame of its traceback has one of the words."""
        return any(word in frame for word in words for frame in self.frames)


def is_an_exception(line: str) -> bool:
    """Say whether a line, behind any labels, begins as an exception does."""
    position = 0
    for _ in range(_MOST_LABELS):
        if label := _LABEL.match(line, position):
            position = label.end()
    return bool(_EXCEPTION.match(line[position:].strip()))


class Event:
    """An error in the log, which may have been caught."""

    def __init__(self, text: str, start: int, line: str, number: int) -> None:
        self.line = line
        self.number = number
        self.end = start + len(line)
        self.has_gone_on = False
        label = _RANK.match(line)
        self.rank = "".join(label.groups("")) if label else ""
        self._candidates = [it for it in KNOWN_ERRORS if any(map(line.__contains__, it.symptoms))]

        header = text.rfind("Traceback (most recent call", max(0, start - CONTEXT), start)
        if header < 0:
            traceback = text[max(0, start - _WITHOUT_A_HEADER) : start]
            self.ends_its_process = False
            near_from = max(0, start - _NEAR)
        else:
            traceback = text[header:start]
            lead = text[max(0, header - 200) : header]
            self.ends_its_process = "what():" not in line and not any(it in lead for it in _ASIDES)
            near_from = max(0, min(start - _NEAR, header))
        self._frames = [f"{file} {function}" for file, function in _FRAME.findall(traceback)]
        self._calls_of_load = _calls_of_load(traceback)
        near = text[near_from : self.end + _NEAR]
        self._near: set[str] = set()
        for error in self._candidates:
            self._near.update(word for word in error.words_of(Near) if word in near)

    def look_for_progress(self, text: str) -> None:
        """Note whether its rank has made a step since. Then the error was caught."""
        for found in _PROGRESS.finditer(text, self.end, self.end + CONTEXT // 4):
            if "".join(found.groups("")) == self.rank:
                self.has_gone_on = True
                return

    def cause(self, facts: Container[str], lines_of_ranks: Sequence[str]) -> Cause:
        """Name the error, now that the `facts` of the whole attempt are known."""
        scene = Scene(
            self.line, self._frames, self._calls_of_load, self._near, facts, bool(lines_of_ranks)
        )
        error = next((error for error in self._candidates if error.fits(scene)), None)
        shown = lines_of_ranks if "WorkNCCL" in self.line else ()
        return Cause(error, self.line, self.number, self._frames, shown)


def _calls_of_load(traceback: str) -> list[str]:
    """IPython shows the values of torch's own arguments after "in load(". That is no call."""
    lines = [line for line in traceback.split("\n") if "load(" in line and "in load(" not in line]
    return [line[:1000] for line in lines[-20:]]


def scheduler_ends(events: Sequence[Event], facts: Container[str]) -> set[Kind]:
    """Return the ways in which the scheduler has ended the attempt, whatever the cause was."""
    kinds = {event.cause(facts, ()).kind for event in events}
    return {kind for kind in kinds if kind.is_from_the_scheduler}


def what_has_ended_the_job(events: Sequence[Event], facts: Container[str]) -> Cause | None:
    """Pick the cause, past the errors that were caught and the other ranks' echoes."""
    fatal: dict[str, Cause] = {}  # by rank: its last error
    caught = []
    echoes: dict[str, Cause] = {}  # by line: RETURNN prints one twice, the first time bare
    ends = []
    lines_of_ranks = figures.disagreeing_lines(event.line for event in events)
    for event in events:
        cause = event.cause(facts, lines_of_ranks)
        if cause.kind.is_from_the_scheduler:
            ends.append(cause)
        elif ends or (cause.error is None and not is_an_exception(event.line)):
            continue
        elif cause.kind is Kind.ECHO:
            echoes[event.line] = cause
            if event.rank and event.rank in fatal:  # this rank has survived its own error
                caught.append(fatal.pop(event.rank))
        elif event.has_gone_on:
            caught.append(cause)
        elif cause.error or event.ends_its_process or not fatal:
            fatal.pop("", None)
            fatal[event.rank] = cause

    # Preemption and a lack of memory cause errors. A time limit may only end a job that hangs after
    # an error, and srun cancels the step whenever a task has failed.
    ranked = [end for end in ends if end.kind in (Kind.PREEMPTED, Kind.OUT_OF_MEMORY)]
    ranked += sorted(fatal.values(), key=lambda cause: cause.line_number)
    ranked += [end for end in ends if end.kind is Kind.TIME_LIMIT]
    if echoes:
        ranked += [*caught[-1:], *echoes.values()]
    ranked += ends
    return next(iter(ranked), None)
