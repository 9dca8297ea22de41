"""Recognises RETURNN's tools. The gate loads this file only once a program imports torch."""

import os
import sys


def is_running() -> bool:
    """Say whether the running script lies in the `tools/` of a RETURNN checkout."""
    try:
        for script in (os.path.realpath(sys.argv[0]), os.path.abspath(sys.argv[0])):
            root, folder = os.path.split(os.path.dirname(script))
            if folder == "tools" and os.path.isfile(f"{root}/returnn/config.py"):
                return True
    except Exception:  # a program may do anything to `sys.argv`, or lose its working directory
        pass
    return False
