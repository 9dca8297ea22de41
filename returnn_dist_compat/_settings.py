"""Environment variables that switch something on or off."""

import os

from ._report import warn_once


def switch(variable: str, *others: str) -> str:
    """Returns "on", "off" or one of `others`. An unknown value warns, and counts as "on"."""
    value = os.environ.get(variable, "").strip().lower()
    if value in ("0", "off", "false", "no"):
        return "off"
    if value in others:
        return value
    if value not in ("", "1", "on", "true", "yes"):
        choices = ", ".join(("0", "1", *others))
        warn_once(f"{variable}={os.environ[variable]!r} is not one of {choices}; taking it as 1")
    return "on"
