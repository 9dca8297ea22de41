"""Give jobs their old hashes as they are made: by the pins, and by the setting in settings.py.

This is no fix. Nothing switches it off, and where it cannot do its work, the manager stops.
"""

from __future__ import annotations

import atexit
import os
import re
import sys
import threading
from pathlib import Path
from typing import Any, Mapping, NoReturn

from ...hooking import pythons, record
from ...hooking.patching import Function, Patches
from ...hooking.report import say, warn
from ..files import PINS, sisyphus_settings
from .ids import hash_of, is_fake

SETTING = "RETURNN_DIST_COMPAT_HASH_PYTHON"
_TOO_LATE = "was made before the package was imported. Move the import up, best into settings.py."
_has_stopped = False


def patch(*_: object) -> None:
    """Start to keep the hashes. This is never undone, as that would move them."""
    if not record.is_worker():
        atexit.register(_fail_if_stopped)
    try:
        _keep_python()
        _apply_pins()
    except Exception as error:
        if not record.is_worker():
            stop(f"The hashes cannot be kept. {error}")
        warn(f"This worker cannot keep the hashes. {error}")


def is_active() -> bool:
    """Say whether any hash in this process may differ from that of stock."""
    return _shared_state("python") is not None or _shared_state("pins") is not None


def wanted_python() -> tuple[int, ...] | None:
    """Return the Python whose hashes settings.py asks for, if any."""
    value = getattr(sisyphus_settings(), SETTING, None)
    if value is None:
        return None
    text = ".".join(map(str, value[:2])) if isinstance(value, (tuple, list)) else value
    known = (*pythons.SUPPORTED, "{}.{}".format(*sys.version_info))
    if isinstance(text, str):
        found = re.fullmatch(r"(?i)\s*(?:python\s*)?(3\.\d+)(\.\d+\S*)?\s*", text)
        if found and found[1] in known:
            return tuple(map(int, found[1].split(".")))
    first, *_, last = pythons.SUPPORTED
    problem = f'{SETTING} is {value!r}. Quote a version from "{first}" to "{last}" in settings.py.'
    if isinstance(value, float):
        problem += " Without quotes, Python reads 3.10 as the number 3.1."
    raise ValueError(problem)


def recipe_ids() -> Mapping[str, str]:
    """Return for each job's id the one that its recipe has returned. Without pins it is empty."""
    pinning: _Pinning | None = _shared_state("pins")
    return pinning.recipe_ids if pinning else {}


def known_pins() -> dict[str, str]:
    """Return the old id for each new one: from the file, and as this process has applied them."""
    pinning: _Pinning | None = _shared_state("pins")
    return {**_read_pins(), **(pinning.old_ids if pinning else {})}


def stop(text: str) -> NoReturn:
    """End the manager or the console with this error."""
    global _has_stopped
    _has_stopped = True
    say(f"error: {text}")
    sys.exit(1)


def _fail(text: str) -> NoReturn:
    """Stop from any thread. In one of Sisyphus's pools, an exit would hang the manager."""
    if threading.current_thread() is threading.main_thread():
        stop(text)
    raise RuntimeError(text)


def _fail_if_stopped() -> None:
    """`sis` would end with the status 0."""
    if _has_stopped:
        sys.stdout.flush()
        os._exit(1)


def _shared_state(name: str) -> Any:
    """Return state that all copies of this package share. It is stored on a module of Sisyphus."""
    return getattr(sys.modules["sisyphus.hash"], f"_dist_compat_{name}", None)


def _set_shared_state(name: str, value: object) -> None:
    setattr(sys.modules["sisyphus.hash"], f"_dist_compat_{name}", value)


def _made_so_far() -> dict[str, Any]:
    """Return the jobs that were made before the package was imported, by id."""
    if record.is_worker():  # which only loads its job, under the id that it has
        return {}
    return dict(sys.modules["sisyphus.job"].created_jobs)


def _keep_python() -> None:
    """Let Sisyphus hash as the Python of the setting does."""
    version = wanted_python()
    if version is None or version == sys.version_info[:2] or _shared_state("python"):
        return
    from .other_python import OtherPython

    python = OtherPython(version)
    for job_id, job in _made_so_far().items():
        if python.may_hash_otherwise(job._sis_kwargs):
            raise ValueError(f"{job_id} {_TOO_LATE}")
    python.take_over(Patches())
    _set_shared_state("python", python)


def _read_pins() -> dict[str, str]:
    """Return the old id for each pinned id. A setup without pins imports nothing for it."""
    setup = Path(sisyphus_settings().BASE_DIR)
    if not os.path.lexists(setup / PINS):
        return {}
    from . import pins

    return pins.old_ids(pins.read(setup))


def _apply_pins() -> None:
    """Patch Sisyphus's hash of a job, once for all copies of the package."""
    old_ids = {} if _shared_state("pins") else _read_pins()
    if not old_ids:
        return
    pinning = _Pinning(old_ids)
    for job_id in _made_so_far():
        if job_id in old_ids:
            raise ValueError(f"{job_id} {_TOO_LATE}")
        pinning.recipe_ids[job_id] = job_id
    Patches().wrap(sys.modules["sisyphus.job"].Job, "_sis_hash_static", pinning.hash)
    _set_shared_state("pins", pinning)


class _Pinning:
    """Applies the pins to the hash that a recipe has just returned."""

    def __init__(self, old_ids: Mapping[str, str]) -> None:
        self.old_ids = old_ids
        self.recipe_ids: dict[str, str] = {}  # by the id that each job has got

    def hash(self, original: Function, job_class: type, arguments: Mapping[str, Any]) -> str:
        """Wrap `Job._sis_hash_static`, which calls the recipe's `hash` once."""
        values = list(arguments.values())
        job_hash: str = original(job_class, arguments)
        if is_fake(job_hash, values):  # it means exactly that folder
            return job_hash
        recipe_id = f"{_kind_of_class(job_class)}.{job_hash}"
        job_id = self.old_ids.get(recipe_id, recipe_id)
        first = self.recipe_ids.setdefault(job_id, recipe_id)
        if first != recipe_id:
            _fail(
                f"{PINS} would give the folder {job_id} to two different jobs, {first} and "
                f"{recipe_id}. Remove the line of the one that has not made it."
            )
        return hash_of(job_id)


def _kind_of_class(job_class: type) -> str:
    """Name the class as Sisyphus does in an id."""
    module = job_class.__module__
    prefix = f"{sisyphus_settings().RECIPE_PREFIX}."
    if module.startswith(prefix):
        module = module[len(prefix) :]
    return f"{module.replace('.', '/')}/{job_class.__name__}"
