#!/usr/bin/env python3
"""A hooked root has this file as `rnn.py`, and links to it in `tools/`. It switches the fixes on, and then runs the
real script of the same name.

It stays the main module, for the reasons given in launch.py. Any Python that a job may have has to run it, even 2.7.
"""

import json as _json
import os as _os
import runpy as _runpy
import sys as _sys

if not __name__.endswith(".sisyphus.entry"):  # not for tools that import every module of a package
    _root = _os.path.dirname(_os.path.realpath(__file__))
    with open(_os.path.join(_root, ".hook", "job.json"), "rb") as _file:
        _job = _json.loads(_file.read().decode("ascii"))
    _folder, _name = _os.path.split(_os.path.abspath(__file__))
    if _sys.version_info[:1] < (3,):  # its paths are bytes
        _job["root"] = _job["root"].encode("utf-8")
    _script = _os.path.join(_job["root"], "tools" if _os.path.basename(_folder) == "tools" else "", _name)

    if _sys.path and _os.path.realpath(_sys.path[0]) == _root:  # make it what it would be without us
        _sys.path[0] = _os.path.dirname(_os.path.realpath(_script))
    if _sys.version_info[:2] >= (3, 8):  # an older Python has no torch or numpy that needs us
        _os.environ.update((_key, _value) for _key, _value in _job["environment"].items() if _key not in _os.environ)
        _launch = _os.path.join(_root, _job["package"], "launch.py")
        _runpy.run_path(_launch, run_name="returnn_dist_compat.launch")["_load_package"]()
    with open(_script, "rb") as _file:
        _code = compile(_file.read(), _script, "exec")
    del _file  # an open file in the globals of `__main__` cannot be pickled
    exec(_code)
