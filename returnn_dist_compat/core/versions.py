"""The version numbers of torch and numpy. RETURNN is never asked for its own, as a checkout may not know it."""

from __future__ import annotations

import importlib
import re


def torch_version() -> tuple[int, ...]:
    return _major_and_minor("torch")


def numpy_version() -> tuple[int, ...]:
    return _major_and_minor("numpy")


def _major_and_minor(library: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", importlib.import_module(library).__version__)[:2])
