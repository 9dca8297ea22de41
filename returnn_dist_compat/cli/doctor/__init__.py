"""`doctor`: will a job start here, and if not, why?

This process imports neither torch nor the config. Children do, one after the other, with the job's own Python.
"""

from __future__ import annotations

import json
import os
import platform
import sys
import tempfile

from ...cluster import launchers
from ..wording import hanging
from . import checks
from .checks import Finding
from .target import target_of


def run(path: str | None, as_json: bool) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        findings = checks.run_all(target_of(path, scratch))
    failed = [finding for finding in findings if finding.status == "fail"]
    rank = _own_rank()
    if rank:
        for finding in failed:
            print(f"rank {rank} on {platform.node()}: {finding.text} {finding.fix}", file=sys.stderr)
    elif as_json:
        print(json.dumps({"ok": not failed, "findings": [finding._asdict() for finding in findings]}, indent=2))
    else:
        _print(findings)
        print("The job" if path else "A job", "would not start." if failed else "would start.")
    return int(bool(failed))


def _own_rank() -> int:
    try:
        info = launchers.one_of_several(os.environ)
    except (ValueError, IndexError):  # a finding says so
        return 0
    return info.rank if info else 0


def _print(findings: list[Finding]) -> None:
    for check, status, text, fix in findings:
        print(hanging(f"{status.upper():5}{check:11}", text))
        if fix:
            print(hanging(" " * 11 + "fix: ", fix))
