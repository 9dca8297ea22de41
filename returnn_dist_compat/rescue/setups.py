"""Where a job's setup imports the package, as far as its files show."""

from __future__ import annotations

import ast
import enum
import functools
import os
from pathlib import Path

from ..cluster import config_syntax
from ..sisyphus.files import IN_EVERY_WORKER, read_text

_PACKAGE = "returnn_dist_compat"
IMPORT = f"import {_PACKAGE} in settings.py"


class Import(enum.Enum):
    """How far the import reaches."""

    NOT_SEEN = enum.auto()  # the import may still be deep in a recipe, or in a new install
    IN_A_CONFIG = enum.auto()  # reaches the jobs that have a `returnn_root`
    EVERYWHERE = enum.auto()  # reaches every worker, from settings.py or an install


def import_for(job: Path) -> Import:
    """Look in the setup that a job's path leads through."""
    return _import_at(Path(os.path.abspath(job)).parent)


def steps_for(job: Path, *steps: str) -> str:
    """Join the steps that are left for a job. The import is among them only if we see none."""
    listed = list(steps)
    if import_for(job) is Import.NOT_SEEN:
        listed.insert(0, f"{IMPORT} if it is not there")
    if len(listed) == 1:
        return listed[0]
    return f"{', '.join(listed[:-1])}, and {listed[-1]}"


@functools.lru_cache(None)
def _import_at(folder: Path) -> Import:
    """Say where the setup at or above this folder imports the package."""
    if (folder / IN_EVERY_WORKER).exists():
        return Import.EVERYWHERE
    if not (folder / "settings.py").exists():
        if folder == folder.parent:
            return Import.NOT_SEEN
        return _import_at(folder.parent)
    if _imports_us(folder / "settings.py") or (folder / "work" / IN_EVERY_WORKER).exists():
        return Import.EVERYWHERE
    configs = [folder / "config.py", *folder.glob("config/**/*.py"), *folder.glob("recipe/*.py")]
    if any(map(_imports_us, configs)):
        return Import.IN_A_CONFIG
    return Import.NOT_SEEN


def _imports_us(file: Path) -> bool:
    source = read_text(file)
    if _PACKAGE not in source:
        return False
    for node in ast.walk(config_syntax.parse(source)):
        if isinstance(node, ast.alias) and node.name.rpartition(".")[2] == _PACKAGE:
            return True
    return False
