"""`fixes`: what each fix does, and whether it is on."""

from __future__ import annotations

import json
from typing import NamedTuple, Sequence

from ..core import settings
from ..core.table import parse
from ..fixes import named
from .wording import hanging


class Entry(NamedTuple):
    name: str
    summary: str
    active: bool
    needed_by: str
    waits_for: Sequence[str]
    cures: Sequence[str]


def entries() -> list[Entry]:
    from .. import _FIXES, _FIXES_EVERYWHERE, _FIXES_FOR_TOOLS, _active, is_installed  # as they are now

    active = set(parse(_active + _FIXES_FOR_TOOLS)) - set(settings.skipped_names()) if is_installed() else set()
    found = []
    for name, modules in parse(_FIXES + _FIXES_FOR_TOOLS + _FIXES_EVERYWHERE).items():
        fix = named(name)
        symptoms = [symptom for error in fix.cures for symptom in error.symptoms]
        found.append(Entry(name, fix.summary, name in active, fix.needed_by, modules, symptoms))
    return sorted(found, key=lambda entry: entry.name != "backend")


def run(as_json: bool) -> int:
    if as_json:
        print(json.dumps([entry._asdict() for entry in entries()], indent=2))
        return 0
    for entry in entries():
        print(hanging(f"{'on' if entry.active else 'off':4}{entry.name:24}", entry.summary))
        print(hanging(" " * 28, f"For {entry.needed_by}."))
    return 0
