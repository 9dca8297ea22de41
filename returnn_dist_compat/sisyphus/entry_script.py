"""The script that a job's command starts in place of RETURNN's own.

It lies in `WORK/.dist_compat/script-DIGEST/`. It switches the fixes on, and then becomes the real
script, which it opens only then: RETURNN may exist only inside the job's container.
"""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Mapping

from . import package_copy
from .files import OUR_FOLDER, replace_file

# This script has to run on any Python that a job may have, even 2.7.
_TEXT = """# Written by returnn_dist_compat. Switches the fixes on, and runs a script of RETURNN.
def _enter():
    import json, os, runpy, sys

    del globals()["_enter"]
    script, package, variables, is_distributed = json.loads(%r)
    if sys.version_info[:1] < (3,):  # its paths are bytes
        script = script.encode("utf-8")
    entry = os.path.abspath(__file__)
    if sys.path and os.path.realpath(sys.path[0]) == os.path.dirname(os.path.realpath(entry)):
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    sys.argv[0] = path = script
    if sys.version_info[:2] >= (3, 9):
        path = os.path.join(os.getcwd(), script)
    globals()["__file__"] = path
    if sys.version_info[:2] >= (3, 8):
        for name, value in variables.items():
            os.environ.setdefault(name, value)
        try:
            runpy.run_path(package + "/_bootstrap.py")["switch_on_for_script"](script, [entry])
            from returnn_dist_compat.hooking import children

            children.inherited["is_distributed"] = is_distributed
        except Exception as error:
            warning = "returnn_dist_compat: warning: RETURNN runs without the fixes: {}\\n"
            sys.stderr.write(warning.format(error))
    try:
        with open(path, "rb") as file:
            return compile(file.read(), path, "exec")
    except IOError as error:
        sys.stderr.write("{}: can't open file {!r}: {}\\n".format(sys.executable, path, error))
        sys.exit(2)

exec(_enter())
"""


def text(script: str, package: str, variables: Mapping[str, str], is_distributed: bool) -> str:
    """Return an entry's source. `script` is the real one, as the job's command names it."""
    return _TEXT % json.dumps([script, package, dict(variables), is_distributed])


def prepare(
    work_folder: str, script: str, variables: Mapping[str, str], is_distributed: bool = False
) -> str:
    """Write or repair the entry and the copy of the package, and return the entry's path."""
    package = package_copy.for_this_job(work_folder)
    content = text(script, package, variables, is_distributed).encode()
    name = f"script-{hashlib.sha256(content).hexdigest()[:12]}"
    path = Path(os.path.abspath(work_folder), OUR_FOLDER, name, os.path.basename(script))
    if not package_copy.holds(path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, content, path.parent.stat().st_mode & 0o644)
    return str(path)
