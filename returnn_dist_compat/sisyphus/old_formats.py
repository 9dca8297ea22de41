"""Read the job folders of releases 0.1.0 to 0.3.0, which knew a *hooked root*.

That was a folder of ours that stood in for a job's `returnn_root`. Formats 1 and 2 saved the job
with it. Format 3 wrote it into `work/rnn.sh` while a task ran, so a killed task has left it there.
"""

from __future__ import annotations

import copy
import json
import os
import re
import shlex
from pathlib import Path
from typing import Any

from .files import path_of, replace_file, sisyphus_settings


def is_hooked_root(path: str) -> bool:
    """Say whether a path is a hooked root. Format 1 has one in each job's folder."""
    return bool(re.search(r"/\.?dist_compat/[0-9a-f]{12}$", path))


def real_root(folder: str) -> str:
    """Return the RETURNN that a hooked root stands for."""
    description = Path(folder, ".hook/job.json")
    if not description.is_file():  # format 3
        return os.path.dirname(os.readlink(f"{folder}/returnn"))
    job = json.loads(description.read_text("ascii"))
    if job.get("root"):
        return str(job["root"])
    return str(os.path.dirname(job["script"]))


def restore(attributes: dict[str, Any]) -> None:
    """Take back what formats 1 and 2 have changed in a saved job."""
    for name, value in attributes.pop("_sis_unhooked", {}).items():
        if value is None:
            attributes.pop(name, None)
        else:
            attributes[name] = value
    root = attributes.get("returnn_root")
    if not is_hooked_root(path_of(root)):
        return
    # This is format 1, or a root that a recipe has taken from such a job.
    given = attributes.get("_sis_kwargs", {}).get("returnn_root")
    if given is None or is_hooked_root(path_of(given)):
        given = _pointing_to(root, real_root(path_of(root)))
    attributes["returnn_root"] = given


def restore_script(script: Path, root: str) -> None:
    """Let an `rnn.sh` that names a hooked root name the real one again."""
    if not root or not script.is_file():
        return
    text = os.fsdecode(script.read_bytes())
    if "dist_compat/" not in text:
        return
    restored = text
    for word in set(shlex.split(text, comments=True)):
        found = re.fullmatch(r"(?s)(.*)/(rnn\.py|tools/[^/]+\.py)", word)
        if found and is_hooked_root(found[1]):
            written = shlex.quote(word) if shlex.quote(word) in text else word
            restored = restored.replace(written, shlex.quote(os.path.join(root, found[2])))
    if restored != text:
        replace_file(script, os.fsencode(restored))


def _pointing_to(root: Any, path: str) -> object:
    """Return a root of the same type. A `tk.Path` keeps its hash, in case the job builds on it."""
    if not hasattr(root, "join_right"):
        return type(root)(path)
    other = copy.copy(root)
    if not root.hash_overwrite:
        if root.creator:
            creator = f"{root.creator._sis_id()}/{sisyphus_settings().JOB_OUTPUT}"
        else:
            creator = None
        other.hash_overwrite = creator, root.path
    other.creator = None
    other.path = path
    other.cached = False
    return other
