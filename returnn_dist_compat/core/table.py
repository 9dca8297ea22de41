"""The start-up table of `__init__.py`, which has one line for each fix: `name: module module`."""

from __future__ import annotations

from . import settings


def parse(table: str) -> dict[str, list[str]]:
    """The modules that each fix waits for."""
    lines = (line.partition(":") for line in table.splitlines() if line)
    return {name: modules.split() for name, _, modules in lines}


def chosen_by_the_user(table: str, for_everywhere: str, for_tools: str, everywhere: bool) -> str:
    """The lines that our variables leave on. Empty only if the package is switched off."""
    mode = settings.mode()
    if mode == "off":
        return ""
    skipped = settings.skipped_fixes(list(parse(table + for_everywhere + for_tools)))
    wanted = for_everywhere + table if everywhere or mode == "all" else table
    return "".join(line for line in wanted.splitlines(True) if line.partition(":")[0] not in skipped)
