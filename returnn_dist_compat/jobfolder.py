"""The files that take the hook into a Sisyphus job's folder, the one place that its training is sure to see.

    JOB/dist_compat/DIGEST/            takes the place of the job's `returnn_root`
        rnn.py                         launch.py: switches the hook on, and runs the real rnn.py
        .hook/job.json                 where the real rnn.py is, and our environment variables
        .hook/returnn_dist_compat/     a copy of this package
        returnn, tools, ...            links to all else in the real root

A folder appears whole, by one rename, and never changes: a running training keeps importing from it, and an
older `rnn.sh` keeps naming it. Other contents get another digest. It needs nothing of the release that wrote it.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from pathlib import Path
from typing import Mapping

FOLDER = "dist_compat"
_PACKAGE = Path(__file__).resolve().parent
# Read at import: the package may be upgraded or removed under a manager that runs for weeks.
_SOURCES = {str(path.relative_to(_PACKAGE)): path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))}


def prepare(job_folder: str, returnn_root: str, environment: Mapping[str, str]) -> str:
    """Returns a folder to use in place of `returnn_root`."""
    root = os.path.abspath(returnn_root)
    settings = json.dumps({"script": os.path.join(root, "rnn.py"), "environment": dict(environment)}, sort_keys=True)
    files = {f".hook/returnn_dist_compat/{name}": source for name, source in _SOURCES.items()}
    files.update({"rnn.py": _SOURCES["launch.py"], ".hook/job.json": settings.encode("ascii")})
    links = sorted(set(os.listdir(root) if os.path.isdir(root) else ()) - {"rnn.py", ".hook"})
    digest = hashlib.sha256(ascii((files, links)).encode("ascii")).hexdigest()[:12]

    folder = Path(os.path.abspath(job_folder), FOLDER, digest)
    if folder.is_dir():
        return str(folder)
    draft = _draft_of(folder)
    try:
        for name, content in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        (draft / "rnn.py").chmod(0o755 & draft.stat().st_mode)
        for name in links:
            (draft / name).symlink_to(os.path.join(root, name))
        draft.rename(folder)
    except OSError:
        if not folder.is_dir():  # else another manager was faster
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return str(folder)


def replace_file(path: str, content: bytes) -> None:
    """Readers see the old content or the new, never a part."""
    draft = _draft_of(Path(path))
    try:
        draft.write_bytes(content)
        shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
