"""What a job's `job.save` holds in place of the job's own attributes. The job in the manager stays as it is."""

from __future__ import annotations

import copy
import functools
import os
import runpy
import shlex
from typing import Any, Dict

from ..core import settings
from . import hooked_root, nodes
from .basics import Job, path_of, sisyphus_settings

State = Dict[str, Any]  # its attributes, as pickle takes them

CHOICE = "returnn_dist_compat"  # the attribute by which a recipe leaves a job out, or takes one in
_ORIGINALS = "_sis_unhooked"  # in a saved job: what each changed attribute was; None if the job had no such


def is_concerned(job: Job) -> bool:
    """The one rule: a job that has a `returnn_root` is taken to run RETURNN, or one of its tools, from there."""
    return getattr(job, "returnn_root", None) is not None or getattr(job, CHOICE, None) is not None


def restore(state: State) -> None:
    """Take our changes back. `tk.load_job()` writes them into the live job."""
    for name, value in state.pop(_ORIGINALS, {}).items():
        if value is None:
            state.pop(name, None)
        else:
            state[name] = value
    root = state.get("returnn_root")
    if root is not None and hooked_root.is_hooked_root(path_of(root)):  # format 1, or a root taken from such a job
        given = state.get("_sis_kwargs", {}).get("returnn_root")
        if given is None or hooked_root.is_hooked_root(path_of(given)):
            given = _pointing_to(root, hooked_root.read_settings(path_of(root)).root)
        state["returnn_root"] = given


def changes_for(job: Job, state: State) -> State:
    """`state` holds the job's own attributes. Raises where the job cannot be hooked."""
    choice = getattr(job, CHOICE, None)
    if choice is not None and not isinstance(choice, bool):
        raise ValueError(f"job.{CHOICE} is {choice!r}, and must be True or False")
    root = state.get("returnn_root", getattr(job, "returnn_root", None))
    if choice is False or settings.mode() == "off":  # also where the job's own Python has the package
        environment = copy.deepcopy(state.get("_sis_environment"))
        if environment:
            environment.set(settings.MODE, "0")
        return {"_sis_environment": environment} if environment else {}
    if not path_of(root) or isinstance(getattr(type(job), "returnn_root", None), property):
        raise ValueError("it has no attribute returnn_root that holds a path")
    work_folder = sisyphus_settings().WORK_DIR
    variables = {name: os.environ[name] for name in settings.PUBLIC if name in os.environ}
    folder = hooked_root.prepare(work_folder, path_of(root), variables)
    changes = {"returnn_root": _pointing_to(root, folder)}
    if nodes.needs_our_run(job) and "launchers" not in settings.skipped_names():
        # It names nothing but the standard library, so that `job.save` loads without us
        script = os.path.join(hooked_root.read_settings(folder).package, "sisyphus", "bootstrap.py")
        changes["run"] = functools.partial(runpy.run_path, script, {"job": job}, "__worker__")
    return changes


def with_changes(state: State, changes: State) -> State:
    return {**state, **changes, _ORIGINALS: {name: state.get(name) for name in changes}} if changes else state


def update_script(job: Job, state: State, changes: State) -> None:
    """Some jobs run the `rnn.sh` that their first task wrote, perhaps long ago. Point it to the root of today."""
    path = job._sis_path(os.path.join(sisyphus_settings().JOB_WORK_DIR, "rnn.sh"))
    if not os.path.isfile(path):
        return
    with open(path, "rb") as file:
        before = text = os.fsdecode(file.read())
    real = path_of(state.get("returnn_root"))
    wanted = os.path.join(path_of(changes.get("returnn_root")) or real, "rnn.py")
    try:
        words = set(shlex.split(text, comments=True))
    except ValueError:  # it is no script that would run
        return
    for word in words:
        folder, name = os.path.split(word)
        if name == "rnn.py" and real and (hooked_root.is_hooked_root(folder) or folder == real.rstrip("/")):
            text = text.replace(shlex.quote(word) if shlex.quote(word) in text else word, shlex.quote(wanted))
    if text != before:
        hooked_root.replace_file(path, os.fsencode(text))


def _pointing_to(root: Any, path: str) -> object:
    """A root of the same type. A `tk.Path` keeps its hash, in case someone loads the job and builds on it."""
    if not hasattr(root, "join_right"):
        return type(root)(path)
    other = copy.copy(root)
    creator = root.creator and f"{root.creator._sis_id()}/{sisyphus_settings().JOB_OUTPUT}"
    other.hash_overwrite = root.hash_overwrite or (creator, root.path)
    other.creator, other.path, other.cached = None, path, False
    return other
