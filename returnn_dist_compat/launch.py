#!/usr/bin/env python3
"""Run RETURNN with the fixes, on an interpreter where this package is not installed.

    python path/to/returnn_dist_compat/launch.py [path/to/rnn.py] CONFIG [ARGUMENTS]
    python path/to/returnn_dist_compat/launch.py path/to/tools/TOOL.py [ARGUMENTS]

Without a script it runs the RETURNN that the interpreter has.
"""

# This file has to stay the main module, and for rnn.py in sys.argv[0]: spawned children import it again, and RETURNN
# re-executes sys.argv. That is how both keep the fixes. So RETURNN's script runs in our globals, not through runpy.

import importlib.util
import os
import sys

_SCRIPT_VARIABLE = "_RETURNN_DIST_COMPAT_SCRIPT"
_PACKAGE_FOLDER = os.path.dirname(os.path.realpath(__file__))


def _load_package(name: str = "returnn_dist_compat") -> None:
    """Import the package from this folder, in place of any other copy, and without touching sys.path."""
    if name in sys.modules:
        sys.modules[name].uninstall()
        for module in [module for module in sys.modules if module.partition(".")[0] == name]:
            del sys.modules[module]
    spec = importlib.util.spec_from_file_location(name, os.path.join(_PACKAGE_FOLDER, "__init__.py"))
    assert spec and spec.loader
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def _take_script_from_arguments() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    path = os.path.abspath(sys.argv[1])
    folder, name = os.path.split(path)
    # A config may be named *.py as well, and lie in a folder named tools.
    is_tool = name.endswith(".py") and os.path.basename(folder) == "tools"
    if is_tool and (os.path.isdir(os.path.join(folder, "..", "returnn")) or not os.path.exists(path)):
        sys.argv[:2] = [path]
        os.environ[_SCRIPT_VARIABLE] = path
    elif name == "rnn.py":
        del sys.argv[1]
        os.environ[_SCRIPT_VARIABLE] = path


def _prepare() -> "tuple[bytes, str]":
    """Switch the fixes on, and return the source and the name of the script to run."""
    if __name__ == "__main__":
        _take_script_from_arguments()
    script = os.environ.get(_SCRIPT_VARIABLE)
    if sys.path and os.path.realpath(sys.path[0]) == _PACKAGE_FOLDER:  # make it what it would be without us
        sys.path[0] = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    if sys.version_info[:2] >= (3, 8):  # an older Python has no torch or numpy that needs us
        _load_package()
    if not script:
        return b"from returnn.__main__ import main\nif __name__ == '__main__': main()", "<returnn>"
    try:
        with open(script, "rb") as source:
            return source.read(), script
    except OSError as error:
        sys.exit(f"returnn_dist_compat: cannot read RETURNN's script {script}: {error.strerror}")


if __name__ != f"{__package__}.launch":  # not for tools that import every module of a package
    exec(compile(*_prepare(), "exec"))
