"""The `returnn-dist-compat` command. One file or folder for each subcommand."""

from __future__ import annotations

import argparse
import enum
import importlib
import io
import os
import sys
import textwrap
from typing import Sequence

from .. import __version__

_WIDTH = 100


class Status(enum.IntEnum):
    """How a command ends."""

    OK = 0
    NO = 1  # the command has worked, and its answer is no
    BAD_INPUT = 2
    INTERRUPTED = 130
    CLOSED_PIPE = 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the subcommand that the arguments name, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # paths and logs may hold any bytes
    try:
        given = vars(_parser().parse_args(arguments))
        status = importlib.import_module(f".{given.pop('command')}", __package__).run(**given)
        sys.stdout.flush()
        return int(status)
    except KeyboardInterrupt:
        return Status.INTERRUPTED.value
    except BrokenPipeError:
        # Otherwise Python would write to the closed pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Status.CLOSED_PIPE.value


def _parser() -> argparse.ArgumentParser:
    """Each command's arguments are those of its `run`."""
    parser = argparse.ArgumentParser(prog="returnn-dist-compat")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    command = commands.add_parser(
        "jobs", help="list the failed jobs and the distributed trainings of a setup"
    )
    command.add_argument(
        "work_dir", nargs="?", default="work", metavar="WORK_DIR", help="default: work"
    )
    command.add_argument(
        "--json", action="store_true", dest="as_json", help="print the jobs as JSON"
    )

    command = commands.add_parser(
        "resume", help="make the jobs runnable again that failed with an error that we cure"
    )
    command.add_argument(
        "paths", nargs="*", default=["work"], metavar="PATH", help="jobs, or folders; default: work"
    )
    command.add_argument(
        "--dry-run", action="store_true", help="say what would be done, and change nothing"
    )
    command.add_argument(
        "--transient", action="store_true", help="also those that a passing fault has stopped"
    )

    command = commands.add_parser("explain", help="say what has ended a job, and the way out")
    command.add_argument(
        "path", metavar="FILE", help="a log, a job's folder or alias, or - for standard input"
    )

    command = commands.add_parser(
        "doctor", help="say whether a job will start here, and if not, why"
    )
    command.add_argument(
        "path",
        nargs="?",
        metavar="CONFIG",
        help="a RETURNN config, which is run, or a job's folder or alias",
    )
    command.add_argument(
        "--json", action="store_true", dest="as_json", help="print the findings as JSON"
    )

    command = commands.add_parser("hashes", help="show the moved hashes, and keep or renew them")
    choice = command.add_mutually_exclusive_group()
    choice.add_argument(
        "--keep", action="store_true", help="pin the jobs whose differences are all accepted"
    )
    choice.add_argument("--renew", action="store_true", help="let the jobs run under new hashes")
    command.add_argument(
        "--accept",
        action="append",
        default=[],
        metavar="ID",
        help="with --keep: a difference that does not matter to a result; can be repeated",
    )
    command.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="an alias, an output or a job's folder; with --keep, its OLD_FOLDER may follow",
    )
    command.add_argument("--json", action="store_true", dest="as_json", help="print them as JSON")

    command = commands.add_parser("fixes", help="list the fixes")
    command.add_argument("--json", action="store_true", dest="as_json", help="print them as JSON")
    return parser


def hanging(head: str, text: str) -> str:
    """Return `text` after `head`, in lines that fit a terminal. Paths and options stay whole."""
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )
