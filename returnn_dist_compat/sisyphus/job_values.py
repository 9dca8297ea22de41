"""What a job's attributes say about how it runs RETURNN. Nothing here changes the job."""

from __future__ import annotations

import re
from typing import Any, Mapping

from .files import Job, path_of, sisyphus_settings

CHOICE = "returnn_dist_compat"  # the attribute by which a recipe leaves a job out, or takes one in
_NAMES_A_PYTHON = re.compile(r"(?i)python\d*(_?(exe|executable|bin|binary|path|interpreter))?$")


def runs_returnn(job: Job) -> bool:
    """Apply the one rule: a job with a `returnn_root` runs RETURNN, or a tool, from there."""
    return getattr(job, "returnn_root", None) is not None or getattr(job, CHOICE, None) is not None


def is_left_out(job: Job) -> bool:
    """Say whether the recipe wants none of the fixes for this job."""
    return getattr(job, CHOICE, None) is False


def root_to_hook(job: Job) -> str:
    """Return the root of a job that is not left out. It raises if the job cannot be hooked."""
    choice = getattr(job, CHOICE, None)
    if choice is not None and not isinstance(choice, bool):
        raise ValueError(f"job.{CHOICE} is {choice!r}, and must be True or False")
    root = path_of(getattr(job, "returnn_root", None))
    if not root:
        raise ValueError("it has no attribute returnn_root that holds a path")
    return root


def has_a_hooked_root(attributes: Mapping[str, Any]) -> bool:
    """Say whether a loaded job is of format 1 or 2, and needs old_formats.py."""
    root = path_of(attributes.get("returnn_root"))
    return "_sis_unhooked" in attributes or "dist_compat/" in root


def names_a_python(attribute: str) -> bool:
    """Say whether an attribute, such as `returnn_python_exe`, holds the path of a Python."""
    return bool(_NAMES_A_PYTHON.search(attribute))


def pythons(job: Job) -> set[str]:
    """Return the programs that the job calls its Python. A wrapper may have any name."""
    values = [value for name, value in vars(job).items() if names_a_python(name)]
    values.append(getattr(sisyphus_settings(), "RETURNN_PYTHON_EXE", None))
    return set(map(path_of, values)) - {""}


def ranks(job: Job) -> int:
    """Return the number of ranks that an i6_core job asks for, or 0."""
    return getattr(job, "horovod_num_processes", None) or 0


def nodes(job: Job) -> int:
    """Return the number of nodes that an i6_core job asks for."""
    return getattr(job, "multi_node_slots", None) or 1


def distributed_options(job: Job) -> dict[str, Any] | None:
    """Return `torch_distributed`, if a job with ranks has it among its config's values."""
    if not ranks(job):
        return None
    config = getattr(job, "returnn_config", None)
    for part in ("post_config", "config"):
        values = getattr(config, part, None)
        if isinstance(values, dict) and "torch_distributed" in values:
            options = values["torch_distributed"]
            if isinstance(options, dict):
                return options
            return None
    return None
