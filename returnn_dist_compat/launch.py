#!/usr/bin/env python3
"""Run RETURNN with the hook, on an interpreter where this package is not installed.

    python path/to/returnn_dist_compat/launch.py [path/to/rnn.py] CONFIG [ARGUMENTS]

Without `rnn.py` it runs the RETURNN that the interpreter has.
"""

# A Sisyphus job folder holds this very file as `rnn.py`, with `.hook/` beside it (see jobfolder.py).
#
# It has to stay the main module, and in sys.argv[0]: spawned children import it again, and RETURNN re-executes
# sys.argv. That is how both keep the hook. So RETURNN's script runs in our globals, and not through runpy.

import importlib.util
import json
import os
import sys


def _load_hook(folder: str) -> None:
    """Import the package from `folder`, in place of any other copy, and without touching sys.path."""
    name = "returnn_dist_compat"
    if name in sys.modules:
        sys.modules[name].uninstall()
        for module in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[module]
    spec = importlib.util.spec_from_file_location(name, os.path.join(folder, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _prepare() -> "tuple[bytes, str]":
    """Switch the hook on, and return the source and the name of the script to run."""
    here = package = os.path.dirname(os.path.realpath(__file__))
    if os.path.isdir(os.path.join(here, ".hook")):
        package = os.path.join(here, ".hook", "returnn_dist_compat")
        with open(os.path.join(here, ".hook", "job.json"), encoding="ascii") as settings:
            job = json.load(settings)
        script = job["script"]
        for variable, value in job["environment"].items():
            os.environ.setdefault(variable, value)
    else:
        if __name__ == "__main__" and len(sys.argv) < 2:
            sys.exit(__doc__)
        if __name__ == "__main__" and os.path.basename(sys.argv[1]) == "rnn.py":
            os.environ["_RETURNN_DIST_COMPAT_SCRIPT"] = os.path.abspath(sys.argv.pop(1))
        script = os.environ.get("_RETURNN_DIST_COMPAT_SCRIPT")

    if sys.path and os.path.realpath(sys.path[0]) == here:  # put there by Python; make it what it would be without us
        sys.path[0] = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    _load_hook(package)
    if not script:
        return b"from returnn.__main__ import main\nif __name__ == '__main__': main()", "<returnn>"
    try:
        with open(script, "rb") as source:
            return source.read(), script
    except OSError as error:
        sys.exit(f"returnn_dist_compat: cannot read RETURNN's script {script}: {error.strerror}")


if __name__ != f"{__package__}.launch":  # not for tools that import every module of a package
    exec(compile(*_prepare(), "exec"))
