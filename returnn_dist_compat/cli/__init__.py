"""The `returnn-dist-compat` command."""

from __future__ import annotations

import argparse
from typing import Sequence

from .. import __version__
from . import doctor, jobs


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="returnn-dist-compat")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    check = commands.add_parser("doctor", help="say whether a job will start here, and if not, why")
    check.add_argument("config", nargs="?", metavar="CONFIG", help="a RETURNN config, which is executed")
    check.add_argument("--json", action="store_true", help="print the findings as JSON")
    listing = commands.add_parser("jobs", help="list the distributed trainings of a Sisyphus setup")
    listing.add_argument("work_dir", nargs="?", default="work", metavar="WORK_DIR", help="default: work")
    given = parser.parse_args(arguments)
    return doctor.run(given.config, given.json) if given.command == "doctor" else jobs.run(given.work_dir)
