"""What a known error is: its symptoms, and the evidence that a log must hold for its cause.

An entry holds plain words, and no pattern. So it means what it says, and costs linear time.
"""

from __future__ import annotations

import enum
import math
from typing import Container, Iterator, NamedTuple, Sequence

from . import figures


class Kind(enum.Enum):
    """What an error says about the attempt."""

    LASTING = enum.auto()  # another try would fail as well
    TRANSIENT = enum.auto()  # another try may well get further
    TIME_LIMIT = enum.auto()  # transient too, and also how a job ends that hangs after an error
    PREEMPTED = enum.auto()  # the scheduler has taken the job off its node, and may requeue it
    OUT_OF_MEMORY = enum.auto()  # the scheduler has killed the job, as it used too much memory
    CANCELLED = enum.auto()  # by a person, or by srun after another task has failed
    ECHO = enum.auto()  # what a process prints when another has failed

    @property
    def is_from_the_scheduler(self) -> bool:
        """Whether the scheduler has ended the attempt. Later errors only follow from that."""
        return self in (Kind.TIME_LIMIT, Kind.PREEMPTED, Kind.OUT_OF_MEMORY, Kind.CANCELLED)

    @property
    def passes(self) -> bool:
        """Whether `resume --transient` frees the task."""
        return self in (Kind.TRANSIENT, Kind.TIME_LIMIT, Kind.PREEMPTED)


class Scene(NamedTuple):
    """A line with a symptom, and what surrounds it."""

    line: str
    frames: Sequence[str]  # of its traceback, each as "FILE FUNCTION", the innermost last
    calls_of_load: Sequence[str]  # the lines of source in its traceback that have one
    near: Container[str]  # the words of any `Near` that stand around the line
    log: Container[str]  # the words of any `InLog` that stand in the whole attempt
    ranks_disagree: bool  # whether the ranks have timed out in different collectives


class Evidence:
    """A condition that any one of some words meets."""

    def __init__(self, *words: str) -> None:
        self.words = words

    def holds(self, scene: Scene) -> bool:
        """Say whether the scene shows this."""
        raise NotImplementedError

    def _is_in(self, texts: Sequence[Container[str]]) -> bool:
        """Say whether any of the words stands in any of the texts."""
        return any(word in text for word in self.words for text in texts)


class InLine(Evidence):
    """The symptom's own line has the word."""

    def holds(self, scene: Scene) -> bool:
        """Look in the line."""
        return self._is_in([scene.line])


class Near(Evidence):
    """The word stands in the traceback, or shortly before or after the symptom."""

    def holds(self, scene: Scene) -> bool:
        """Look around the line."""
        return self._is_in([scene.near])


class InLog(Evidence):
    """The word stands anywhere in the attempt."""

    def holds(self, scene: Scene) -> bool:
        """Look in the attempt."""
        return self._is_in([scene.log])


class Below(Evidence):
    """Some frame of the traceback has the word."""

    def holds(self, scene: Scene) -> bool:
        """Look in all frames."""
        return self._is_in(scene.frames)


class RaisedIn(Evidence):
    """The innermost frame has the word."""

    def holds(self, scene: Scene) -> bool:
        """Look in the last frame."""
        return self._is_in(scene.frames[-1:])


class RaisedJustBelow(Evidence):
    """The frame before the innermost has the word."""

    def holds(self, scene: Scene) -> bool:
        """Look in the last frame but one."""
        return self._is_in(scene.frames[-2:-1])


class InCallOfLoad(Evidence):
    """A line of source that the traceback shows, and that calls a `load`, has the word."""

    def holds(self, scene: Scene) -> bool:
        """Look in those lines."""
        return self._is_in(scene.calls_of_load)


class CalledBy(Evidence):
    """The frame before that of `callee` has the word. Our own wrappers do not count."""

    def __init__(self, *words: str, callee: str) -> None:
        super().__init__(*words)
        self._callee = callee

    def holds(self, scene: Scene) -> bool:
        """Look in the callers of the callee."""
        frames = [frame for frame in scene.frames if "returnn_dist_compat/" not in frame]
        pairs = zip(frames, frames[1:])
        return self._is_in([caller for caller, called in pairs if self._callee in called])


class RanksDisagree(Evidence):
    """NCCL's watchdogs show different collectives under the same sequence number."""

    def holds(self, scene: Scene) -> bool:
        """Look at all ranks' lines."""
        return scene.ranks_disagree


class OwnShareOfGpu(Evidence):
    """torch's figures show which part of the GPU's memory this process has taken or asked for."""

    def __init__(self, at_least: float = 0, below: float = math.inf) -> None:
        super().__init__()
        self._at_least, self._below = at_least, below

    def holds(self, scene: Scene) -> bool:
        """Look in the line. Without figures it shows nothing."""
        share = figures.own_share_of_gpu(scene.line)
        return share is not None and self._at_least <= share < self._below


class Not(Evidence):
    """The opposite of another condition."""

    def __init__(self, other: Evidence) -> None:
        super().__init__()
        self.other = other

    def holds(self, scene: Scene) -> bool:
        """Say whether the scene does not show the other."""
        return not self.other.holds(scene)


class Error:
    """One entry of known_errors.py."""

    def __init__(
        self,
        *,
        name: str,
        symptoms: Sequence[str],
        evidence: Sequence[Evidence] = (),
        fix: str = "",
        advice: str = "",
        keeps_hash: bool = True,
        kind: Kind = Kind.LASTING,
        needs_torchrun: bool = False,
        since: str = "",
    ) -> None:
        if isinstance(symptoms, str):
            raise TypeError(f"The symptoms of {name!r} must be a list.")
        self.name = name  # what the symptom means, or its cause where there is evidence for one
        self.symptoms = symptoms  # a line has any one of these, to the letter
        self.evidence = evidence  # all of it has to hold
        self.fix = fix  # the fix that is certain to cure it
        self.advice = advice  # the way out where no fix does
        self.keeps_hash = keeps_hash  # whether that way does
        self.kind = kind
        self.needs_torchrun = needs_torchrun  # whether the cure is to start the job with that
        self.since = since  # the release from which the fix cures it, if later than the fix's own

    def words_of(self, kind: type[Evidence]) -> Iterator[str]:
        """Yield the words that a reader of logs has to note for one kind of evidence."""
        for evidence in self.evidence:
            if isinstance(evidence, Not):
                evidence = evidence.other
            if isinstance(evidence, kind):
                yield from evidence.words

    def fits(self, scene: Scene) -> bool:
        """Say whether a scene with one of the symptoms has all the evidence."""
        return all(evidence.holds(scene) for evidence in self.evidence)
