"""What to tell a user about a known error. A cure is promised only where it is certain."""

from __future__ import annotations

import enum

from .. import __version__
from ..hooking import settings
from ..hooking.registry import FIXES
from . import logs
from .errors import Error
from .known_errors import WORKER
from .logs import Reading
from .setups import IMPORT

WAYS_IN = (
    "Install the package for the job's Python with pip (not --target), use its launch.py, or "
    f"{IMPORT}."
)
INSTALL = (
    "The import reaches only the RETURNN that a job's command starts from its `returnn_root`. "
    "Install the package for the job's Python."
)
_WORKERS_HAVE_THE_FIXES = "0.3.0"  # from this release on
_COMMANDS_ARE_REDIRECTED = "0.4.0"


class Attempt(enum.Enum):
    """Whether an attempt ran with the fix for its error, and if not, why."""

    WITH_THE_FIX = enum.auto()
    WITHOUT_THE_PACKAGE = enum.auto()
    BEFORE_THE_FIX = enum.auto()  # with a release that lacked it
    UNKNOWN_RELEASE = enum.auto()
    SWITCHED_OFF = enum.auto()
    NOT_REACHED = enum.auto()  # the worker had the package, but the process that failed had not


def is_in_the_worker(reading: Reading) -> bool:
    """Say whether the error was raised in Sisyphus's worker, and not in a program that it ran."""
    return reading.cause is not None and reading.cause.is_below(*WORKER)


def cured_since(error: Error) -> str:
    """Return the first release whose fix cures this error."""
    return error.since or FIXES[error.fix].since


def attempt_of(reading: Reading, error: Error, saved_release: str | None) -> Attempt:
    """Go by the worker's banner, and without one by the release that has saved the job."""
    since = cured_since(error)
    if banner := reading.banner:
        if _is_before(banner.release, since):
            return Attempt.BEFORE_THE_FIX
        if error.fix in banner.fixes_off:
            return Attempt.SWITCHED_OFF
        if not _was_reached(reading):
            return Attempt.NOT_REACHED
        return Attempt.WITH_THE_FIX
    if reading.facts.isdisjoint(logs.RAN_WITH_US):
        return Attempt.WITHOUT_THE_PACKAGE
    if saved_release is None:
        if since == FIXES["backend"].since:  # every release has had it
            return Attempt.WITH_THE_FIX
        return Attempt.UNKNOWN_RELEASE
    if _is_before(saved_release, since):
        return Attempt.BEFORE_THE_FIX
    if is_in_the_worker(reading) and _is_before(saved_release, _WORKERS_HAVE_THE_FIXES):
        return Attempt.BEFORE_THE_FIX
    return Attempt.WITH_THE_FIX


def may_have_had_the_fix(attempt: Attempt, error: Error) -> bool:
    """Say whether a new attempt may be no better off. This release's new fixes get their try."""
    if attempt is Attempt.UNKNOWN_RELEASE:
        return _is_before(cured_since(error), __version__)
    return attempt is Attempt.WITH_THE_FIX


def _was_reached(reading: Reading) -> bool:
    """Say whether the process that has failed had the package, given that its worker had."""
    assert reading.banner and reading.cause
    if is_in_the_worker(reading) or reading.cause.is_below("dist_compat/"):
        return True
    if _is_before(reading.banner.release, _COMMANDS_ARE_REDIRECTED):
        return reading.banner.is_hooked
    return logs.WAS_REDIRECTED in reading.facts


def _is_before(release: str, other: str) -> bool:
    return _numbers(release) < _numbers(other)


def _numbers(release: str) -> list[int]:
    return [int(part) for part in release.split(".") if part.isdecimal()]


def advice(reading: Reading, saved_release: str | None = None) -> str:
    """Return the way out of a known error. It leaves out what the log shows to be done already."""
    assert reading.cause and reading.cause.error
    error = reading.cause.error
    way_out = _way_out(error, reading)
    if not error.fix:
        return way_out
    attempt = attempt_of(reading, error, saved_release)
    if attempt is Attempt.WITH_THE_FIX:
        has_not_helped = f"and the fix `{error.fix}` has not helped"
        return f"This attempt ran with the package, {has_not_helped}. {way_out}".strip()
    cure = f"The fix `{error.fix}` cures it, and keeps the hash."
    came_with = f"It came with release {cured_since(error)}"
    if attempt is Attempt.UNKNOWN_RELEASE:
        return (
            f"The fix `{error.fix}` is for this, and keeps the hash. {came_with}, and the log does "
            f"not say which release this attempt had. If an earlier one, update. {way_out}"
        ).strip()
    if attempt is Attempt.BEFORE_THE_FIX:
        return f"{cure} This attempt had an earlier release of the package. Run it with this one."
    if attempt is Attempt.SWITCHED_OFF:
        return f"{cure} Take it out of {settings.SKIP}."
    if attempt is Attempt.NOT_REACHED:
        return f"{cure} {INSTALL}"
    if reading.cause.is_below("sisyphus/"):
        return f"{cure} To get it, {IMPORT}."
    return f"{cure} {WAYS_IN}"


def _way_out(error: Error, reading: Reading) -> str:
    """Return the table's advice, with what it does to the hash."""
    if not error.advice:
        return ""
    if logs.IS_TRUSTED in reading.facts and "TORCH_FORCE" in error.advice:
        return (
            "This call asks for `weights_only=True` itself, which no variable overrides. Change "
            "the call."
        )
    return f"{error.advice} That {'keeps' if error.keeps_hash else 'changes'} the hash."
