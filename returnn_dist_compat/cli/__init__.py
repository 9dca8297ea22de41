"""The `returnn-dist-compat` command. One file or folder for each subcommand."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from typing import Sequence

from .. import __version__
from . import doctor, explain, fixes, jobs, resume


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # paths and logs may hold any bytes
    try:
        status = _run(_parser().parse_args(arguments))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would try again as it exits
        return 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="returnn-dist-compat")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser("jobs", help="list the failed RETURNN jobs and the distributed trainings of a setup")
    command.add_argument("work_dir", nargs="?", default="work", metavar="WORK_DIR", help="default: work")
    command.add_argument("--json", action="store_true", help="print the jobs as JSON")

    command = commands.add_parser("resume", help="make the jobs runnable again that failed with an error that we cure")
    command.add_argument("paths", nargs="*", default=["work"], metavar="PATH", help="jobs, or folders; default: work")
    command.add_argument("--dry-run", action="store_true", help="say what would be done, and change nothing")

    command = commands.add_parser("explain", help="name the first real cause in a log, and its cure")
    command.add_argument("file", metavar="FILE", help="a log, or - for standard input")

    command = commands.add_parser("doctor", help="say whether a job will start here, and if not, why")
    command.add_argument(
        "config", nargs="?", metavar="CONFIG", help="a RETURNN config, which is run, or a job's folder"
    )
    command.add_argument("--json", action="store_true", help="print the findings as JSON")

    command = commands.add_parser("fixes", help="list the fixes")
    command.add_argument("--json", action="store_true", help="print them as JSON")
    return parser


def _run(given: argparse.Namespace) -> int:
    if given.command == "jobs":
        return jobs.run(given.work_dir, given.json)
    if given.command == "resume":
        return resume.run(given.paths, given.dry_run)
    if given.command == "explain":
        return explain.run(given.file)
    if given.command == "doctor":
        return doctor.run(given.config, given.json)
    return fixes.run(given.json)
