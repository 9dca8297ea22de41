"""How the commands lay out their sentences."""

import textwrap


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def hanging(head: str, text: str) -> str:
    """`text` after `head`, in lines that fit a terminal. Paths and options stay whole."""
    indents = {"initial_indent": head, "subsequent_indent": " " * len(head)}
    return textwrap.fill(text, 120, **indents, break_long_words=False, break_on_hyphens=False)  # type: ignore[arg-type]
