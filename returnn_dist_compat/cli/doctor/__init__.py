"""`doctor`: will a job start here, and if not, why?

This process imports neither torch nor the config. Children do, one after the other, with the job's
own Python.
"""

from __future__ import annotations

import json
import os
import platform
import sys

from ...cluster import launchers
from .. import Status, hanging
from . import checks
from .target import target_of


def run(path: str | None, as_json: bool) -> Status:
    """Examine a config, a job, or with neither just this Python and this host."""
    with target_of(path) as target:
        findings, not_tried = checks.run_all(target)
    failed = [finding for finding in findings if finding.status == "fail"]
    if rank := _own_rank():
        for finding in failed:
            where = f"rank {rank} on {platform.node()}"
            print(f"{where}: {finding.text} {finding.fix}", file=sys.stderr)
    elif as_json:
        listed = [finding._asdict() for finding in findings]
        print(json.dumps({"ok": not failed, "findings": listed, "not_tried": not_tried}, indent=2))
    else:
        _print(findings)
        subject = "The job" if path else "A job"
        if failed:
            verdict = "would not start."
        else:
            verdict = f"would start. Not tried: {', '.join(not_tried)}."
        print(hanging("", f"{subject} {verdict}"))
    if failed:
        return Status.NO
    return Status.OK


def _print(findings: list[checks.Finding]) -> None:
    for check, status, text, fix in findings:
        print(hanging(f"{status.upper():5}{check:11}", text))
        if fix:
            print(hanging(" " * 11 + "fix: ", fix))


def _own_rank() -> int:
    """Return the rank that a launcher has given to the doctor, or 0 if there is none."""
    try:
        info = launchers.one_of_several(os.environ)
    except (ValueError, IndexError):  # a finding says so
        return 0
    if info is None:
        return 0
    return info.rank
