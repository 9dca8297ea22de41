"""Our environment variables: every name, and the one place where each is parsed.

A function that takes `variables` also reads those of a saved job. A start may import this file, so
it imports little.
"""

from __future__ import annotations

import os

from .report import tagged, warn_once

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Mapping

MODE = "RETURNN_DIST_COMPAT"
BACKEND = "RETURNN_DIST_COMPAT_BACKEND"
OLD_ONNX = "RETURNN_DIST_COMPAT_OLD_ONNX"
PREFLIGHT = "RETURNN_DIST_COMPAT_PREFLIGHT"
SKIP = "RETURNN_DIST_COMPAT_SKIP"
TIMEOUT = "RETURNN_DIST_COMPAT_TIMEOUT"
NAMES = (MODE, BACKEND, OLD_ONNX, PREFLIGHT, SKIP, TIMEOUT)

WAY_OUT = f"{MODE}=0 switches this package off."
HOW_TO_SET = (
    "In Sisyphus, set it with `job.set_env`, which exists from 2024-02-13, or on any Sisyphus in "
    "DEFAULT_ENVIRONMENT_SET of settings.py."
)

_NO = ("0", "off", "false", "no")
_YES = ("1", "on", "true", "yes")
_LONGEST_TIMEOUT = 2_000_000  # 23 days: in milliseconds, it still fits a 32-bit integer


def is_off(variables: Mapping[str, str] | None = None) -> bool:
    """Say whether all fixes are switched off."""
    return _switch(MODE, variables, "all") in _NO


def is_for_all() -> bool:
    """Say whether the fixes for any torch program are asked for."""
    return _switch(MODE, None, "all") == "all"


def preflight_is_on() -> bool:
    """Say whether the ranks compare notes before they connect."""
    return _switch(PREFLIGHT, None) not in _NO


def wants_old_onnx() -> bool:
    """Say whether ONNX exports are to use the exporter of torch 2.5 from the start."""
    return _switch(OLD_ONNX, None) in _YES


def given() -> dict[str, str]:
    """Return those of our variables that are set."""
    return {name: os.environ[name] for name in NAMES if name in os.environ}


def forced_backend() -> str:
    """Return the backend that takes the place of the request, or an empty string."""
    return _text(BACKEND, None)


def timeout_in_seconds(variables: Mapping[str, str] | None = None) -> float | None:
    """Return the timeout for process groups, if one is set. A bad one raises ValueError."""
    text = _text(TIMEOUT, variables)
    if not text:
        return None
    try:
        seconds = float(text)
    except ValueError:
        seconds = 0
    if not 1 <= seconds <= _LONGEST_TIMEOUT:
        rule = f"must be a number of seconds from 1 to {_LONGEST_TIMEOUT}"
        raise ValueError(tagged("invalid-timeout", f"{TIMEOUT} is {text!r}, and {rule}."))
    return seconds


def skipped_fixes(variables: Mapping[str, str] | None = None) -> list[str]:
    """Return the names of the fixes that are switched off one by one."""
    text = _text(SKIP, variables).lower().replace("-", "_")
    return text.replace(",", " ").replace(";", " ").split()


def _text(name: str, variables: Mapping[str, str] | None) -> str:
    """Return a variable's value without spaces, by default from this process's environment."""
    if variables is None:
        variables = os.environ
    return variables.get(name, "").strip()


def _switch(name: str, variables: Mapping[str, str] | None, *others: str) -> str:
    """Return a switch's value in lower case. An unknown one warns, and counts as 1."""
    text = _text(name, variables)
    if text.lower() in ("", *_NO, *_YES, *others):
        return text.lower()
    choices = ", ".join(("0", "1", *others))
    warn_once(f"{name}={text!r} is not one of {choices}; taking it as 1")
    return "1"
