"""A hooked root: a folder that stands in for a job's `returnn_root`, and whose scripts run with the fixes.

All jobs of a setup share them. They lie in the work folder, the one place that every job is sure to see:

    WORK/.dist_compat/package-DIGEST/returnn_dist_compat/   one copy of this package for each release
    WORK/.dist_compat/DIGEST/                               one for each RETURNN, release and choice of settings
        rnn.py                  entry.py
        tools/*.py              links to that rnn.py
        .hook/job.json          where the real root and the package are, and our environment variables
        returnn, ...            links to all else in the real root

This is format 2. In format 1 each job has a `dist_compat/DIGEST/` of its own, with the package in `.hook/`.
A folder appears whole, by one rename, and never changes: a running job keeps importing from it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Mapping, NamedTuple

FOLDER = ".dist_compat"  # hidden, or a user's `rm work/*/*/*/*/error*` would follow our links into RETURNN
_PATTERN = r"/\.?dist_compat/[0-9a-f]{12}"  # in either format

_PACKAGE = next(folder for folder in Path(__file__).resolve().parents if (folder / "launch.py").is_file())
# Read at import: the package may be upgraded or removed under a manager that runs for weeks.
_SOURCES = {path.relative_to(_PACKAGE).as_posix(): path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))}
# What a root that is not there yet, such as the output of a clone job, is taken to hold: all that i6_core calls.
_USUAL_ENTRIES = ["__init__.py", "returnn"]
_USUAL_TOOLS = (
    "_setup_returnn_env.py bliss-to-ogg-zip.py calculate-word-error-rate.py compile_native_op.py compile_tf_graph.py "
    "dump-dataset.py hdf_dump.py tf_avg_checkpoints.py torch_avg_checkpoints.py torch_count_params_via_checkpoint.py "
    "torch_export_to_onnx.py torch_inspect_checkpoint.py torch_inspect_checkpoint_and_opt.py"
).split()

_prepared: dict[tuple[object, ...], str] = {}


class Settings(NamedTuple):
    """What `.hook/job.json` says."""

    root: str
    environment: Mapping[str, str]
    package: str


def prepare(work_folder: str, returnn_root: str, environment: Mapping[str, str]) -> str:
    """Returns a folder to use in place of `returnn_root`. After the first time, that costs three `stat` calls."""
    key = work_folder, returnn_root, _stamp(returnn_root), _stamp(f"{returnn_root}/tools"), *environment.items()
    if key not in _prepared or not os.path.isdir(_prepared[key]):
        _prepared[key] = _write(Path(os.path.abspath(work_folder), FOLDER), os.path.abspath(returnn_root), environment)
    return _prepared[key]


def is_hooked_root(path: str) -> bool:
    return bool(re.search(f"{_PATTERN}$", path))


def find_in(saved_job: bytes) -> re.Match[bytes] | None:
    """The end of a hooked root's path, in the bytes of a `job.save`."""
    return re.search(_PATTERN.encode(), saved_job)


def read_settings(folder: str) -> Settings:
    """Of a hooked root in either format."""
    job = json.loads(Path(folder, ".hook/job.json").read_text("ascii"))
    package = os.path.normpath(os.path.join(folder, job.get("package", ".hook/returnn_dist_compat")))
    return Settings(job.get("root") or os.path.dirname(job["script"]), job["environment"], package)


def replace_file(path: str, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = _draft_of(Path(path))
    try:
        draft.write_bytes(content)
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _write(store: Path, root: str, environment: Mapping[str, str]) -> str:
    package = f"package-{_digest(_SOURCES)}"
    _publish(store / package, {f"returnn_dist_compat/{name}": source for name, source in _SOURCES.items()}, {})

    entries, tools = _listing(root), _listing(os.path.join(root, "tools"))
    if "returnn" not in entries and "rnn.py" not in entries:
        entries, tools = sorted({*entries, *_USUAL_ENTRIES}), sorted({*tools, *_USUAL_TOOLS})
    links = {name: os.path.join(root, name) for name in entries if name not in ("rnn.py", "tools", ".hook")}
    for name in tools:
        is_script = name.endswith(".py") and not name.startswith("_")
        links[f"tools/{name}"] = "../rnn.py" if is_script else os.path.join(root, "tools", name)
    settings = Settings(root, dict(environment), f"../{package}/returnn_dist_compat")
    files = {"rnn.py": _SOURCES["sisyphus/entry.py"], ".hook/job.json": json.dumps(settings._asdict()).encode()}
    folder = store / _digest((files, links))
    _publish(folder, files, links)
    return str(folder)


def _publish(folder: Path, files: Mapping[str, bytes], links: Mapping[str, str]) -> None:
    if folder.is_dir():
        return
    draft = _draft_of(folder)
    try:
        for name in (*files, *links):
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (draft / name).write_bytes(content)
        for name, target in links.items():
            (draft / name).symlink_to(target)
        if "rnn.py" in files:
            (draft / "rnn.py").chmod(0o755 & draft.stat().st_mode)
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # else another manager, or another thread, was faster
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _listing(folder: str) -> list[str]:
    """Without the bytecode folder, which a run leaves behind and which would lead to a new digest."""
    return sorted(set(os.listdir(folder)) - {"__pycache__"}) if os.path.isdir(folder) else []


def _stamp(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode("ascii")).hexdigest()[:12]


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
