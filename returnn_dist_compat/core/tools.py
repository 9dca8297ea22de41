"""Which of RETURNN's tools this process is. Some import nothing of RETURNN, so only the script's path can tell."""

from __future__ import annotations

import os
import sys

EXPORT = "torch_export_to_onnx.py"
WITHOUT_CONFIG = ("torch_avg_checkpoints.py", "torch_count_params_via_checkpoint.py", "torch_inspect_checkpoint.py")
WITH_CONFIG = (EXPORT, "torch_inspect_checkpoint_and_opt.py")


def running_tool() -> str | None:
    """The script's name, if it lies in the `tools` of a RETURNN checkout."""
    for path in (os.path.abspath(sys.argv[0]), os.path.realpath(sys.argv[0])):
        folder, name = os.path.split(path)
        if os.path.basename(folder) == "tools" and os.path.isdir(os.path.join(os.path.dirname(folder), "returnn")):
            return name
    return None
