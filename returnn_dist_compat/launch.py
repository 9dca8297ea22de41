#!/usr/bin/env python3
"""Run RETURNN with the fixes, on an interpreter where this package is not installed.

    python path/to/returnn_dist_compat/launch.py [path/to/rnn.py] CONFIG [ARGUMENTS]
    python path/to/returnn_dist_compat/launch.py path/to/tools/TOOL.py [ARGUMENTS]

Without a script it runs the RETURNN that the interpreter has.
"""

# RETURNN's script runs in our globals, and not through runpy, so that it is the real `__main__`.

import os
import runpy
import sys

_THIS_FILE = os.path.realpath(__file__)
_PACKAGE_FOLDER = os.path.dirname(_THIS_FILE)
_OWN_RETURNN = b"from returnn.__main__ import main\nif __name__ == '__main__': main()"


def _is_a_script(path: str) -> bool:
    """Tell RETURNN's scripts from a config, which may be a *.py in a folder named tools as well."""
    folder, name = os.path.split(os.path.realpath(path))
    if "rnn.py" in (name, os.path.basename(path)):
        return True
    if not name.endswith(".py") or os.path.basename(folder) != "tools":
        return False
    return os.path.isdir(os.path.join(folder, "..", "returnn")) or not os.path.exists(path)


def _switch_on(script: str, first_on_the_path: str) -> None:
    """Switch the fixes on for a script. If that fails, the script runs as on stock."""
    if sys.path and os.path.realpath(sys.path[0]) == _PACKAGE_FOLDER:
        sys.path[0] = first_on_the_path  # as if the script had been started directly
    if sys.version_info[:2] >= (3, 8):  # an older Python has no torch or numpy that needs us
        try:
            bootstrap = runpy.run_path(os.path.join(_PACKAGE_FOLDER, "_bootstrap.py"))
            bootstrap["switch_on_for_script"](script, [_THIS_FILE, script])
        except Exception as error:
            warning = f"warning: RETURNN runs without the fixes: {error}"
            print(f"returnn_dist_compat: {warning}", file=sys.stderr)


def _prepare() -> "tuple[bytes, str]":
    """Switch the fixes on, and return the source and the name of the script to run."""
    if not sys.argv[1:]:
        sys.exit(__doc__)
    script = os.path.abspath(sys.argv[1])
    if not _is_a_script(script):
        _switch_on("", os.getcwd())
        return _OWN_RETURNN, "<returnn>"
    sys.argv[:2] = [script]
    globals()["__file__"] = script
    _switch_on(script, os.path.dirname(os.path.realpath(script)))
    try:
        with open(script, "rb") as source:
            return source.read(), script
    except OSError as error:
        sys.exit(f"returnn_dist_compat: cannot read RETURNN's script {script}: {error.strerror}")


if __name__ == "__main__":
    exec(compile(*_prepare(), "exec"))
