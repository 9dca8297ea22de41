"""Sentences that several commands share."""

import textwrap

from ..rescue.errors import KnownError

IMPORT = "add `import returnn_dist_compat` to the Sisyphus config if it is not there"
WAYS_IN = (
    "Install the package for the job's Python with pip (not --target), start RETURNN by its launch.py, or import it "
    "in the Sisyphus config."
)


def cure(error: KnownError) -> str:
    if error.fix:
        return f"The fix `{error.fix}` cures it, and keeps the hash. {WAYS_IN}"
    return f"{error.advice} That {'keeps' if error.keeps_hash else 'changes'} the hash."


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def hanging(head: str, text: str) -> str:
    """`text` after `head`, in lines that fit a terminal. Paths and options stay whole."""
    indents = {"initial_indent": head, "subsequent_indent": " " * len(head)}
    return textwrap.fill(text, 120, **indents, break_long_words=False, break_on_hyphens=False)  # type: ignore[arg-type]
