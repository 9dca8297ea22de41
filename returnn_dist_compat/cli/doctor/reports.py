"""What a child tells the doctor. It prints each fact as it goes, so that a crash loses nothing."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import traceback
from typing import Iterator

MARK = "returnn_dist_compat reports: "


@dataclasses.dataclass
class Report:
    """All that a child has learnt. None stands for "did not get that far"."""

    python: str | None = None
    torch: str | None = None
    torch_error: str | None = None
    gpus: int = 0
    cards: list[tuple[str, int, int]] = dataclasses.field(default_factory=list)  # with capability
    architectures: list[str] = dataclasses.field(default_factory=list)  # of this build of torch
    cuda: str | None = None  # the version that this torch was built with
    driver_cuda: str | None = None  # the newest that the driver serves
    returnn: str | None = None
    returnn_error: str | None = None
    # Of the config:
    is_loaded: bool = False
    imports_us: bool = False
    environment: dict[str, str] = dataclasses.field(default_factory=dict)  # what it has changed
    device: str | None = None
    engine: str | None = None
    options: str | None = None  # the repr of torch_distributed
    # Of the start:
    calls_init: bool = False
    backend: str | None = None  # as RETURNN gives it to torch
    choice: str | None = None  # what we make of that, and why
    is_fallback: bool = False
    # What the job loads, and why it cannot.
    files: dict[str, str | None] = dataclasses.field(default_factory=dict)
    pickling_error: str | None = None  # for a data worker
    # What happens, and the way out.
    silent_faults: list[tuple[str, str]] = dataclasses.field(default_factory=list)
    # Of the collective:
    summed: str | None = None
    failed_ranks: int = 0
    chose_an_interface: bool = False

    error: str | None = None
    is_complete: bool = False


def send(**facts: object) -> None:
    """Tell the doctor some fields of the report. The config may have printed half a line."""
    os.write(1, f"\n{MARK}{json.dumps(facts)}\n".encode())


@contextlib.contextmanager
def reporting_errors(field: str = "error") -> Iterator[None]:
    """Send an error of the block as that field, and go on."""
    try:
        yield
    except BaseException as error:
        # RETURNN prints some errors itself, and then exits.
        before_the_exit = error.__context__ if isinstance(error, SystemExit) else None
        send(**{field: described(before_the_exit or error)})


def described(error: BaseException) -> str:
    """Return an error's frames, for choosing advice, and after a form feed its text."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"Traceback (most recent call last):\n{frames}\f\n{type(error).__name__}: {error}"
