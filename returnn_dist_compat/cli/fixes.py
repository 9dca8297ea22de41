"""`fixes`: what each fix does, and its state in this process."""

from __future__ import annotations

import json
from typing import Any

from .. import _open_the_gate
from ..hooking import record
from ..hooking.registry import FIXES
from ..rescue.errors import KNOWN_ERRORS
from . import hanging


def entry(name: str) -> dict[str, Any]:
    fix = FIXES[name]
    cures = [symptom for error in KNOWN_ERRORS.values() if error.fix == name for symptom in error.symptoms]
    now = {"active": record.is_on(name), "state": record.state(name)}
    return dict(name=name, summary=fix.summary, needed_by=fix.needed_by, waits_for=[*fix.hooks], cures=cures, **now)


def run(as_json: bool) -> int:
    _open_the_gate()
    if as_json:
        print(json.dumps([entry(name) for name in FIXES], indent=2))
        return 0
    for name, fix in FIXES.items():
        print(hanging(f"{'on' if record.is_on(name) else record.state(name):3} {name:24}", fix.summary))
        print(hanging(" " * 28, f"For {fix.needed_by}."))
    return 0
