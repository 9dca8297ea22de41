"""Make a memory from the files of release 0.4.0, which stay as they are.

That release kept a `KEY.record` for each config: its "links", and its "epochs", the newest first,
each a pair of the software and the ids. Its file `renewed` has the folders that were "given_up".
Its stops are dropped with their pending wishes, so those jobs stop once more.
"""

from __future__ import annotations

import json
from pathlib import Path

from ..files import PINS
from .memory import Memory
from .software import changes


def memory_from_records(folder: Path, setup: Path) -> Memory:
    """Return an empty memory if there is no record."""
    memory = Memory()
    epochs = []
    for path in sorted(folder.glob("*.record"), key=lambda path: path.stat().st_mtime):
        record = json.loads(path.read_bytes())
        epochs += record["epochs"]
        memory.software.update(record["epochs"][0][0])
        for name, jobs in record["links"].items():
            memory.names.setdefault(name, {}).update(dict.fromkeys(jobs, path.stat().st_mtime))

    # The records do not say which ids came from pins. Only `--keep` and `--renew` made the lock.
    may_have_lost_its_pins = (folder / "lock").exists() and not (setup / PINS).exists()
    for software, jobs in epochs:
        if not may_have_lost_its_pins and not changes(software, memory.software):
            memory.seen.update(jobs)
    if (folder / "renewed").exists():
        memory.seen.update(json.loads((folder / "renewed").read_bytes())["given_up"])
    return memory
