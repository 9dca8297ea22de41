"""From torch 2.9, `torch.onnx.export` defaults to another exporter, which RETURNN's call does not fit."""

from __future__ import annotations

import inspect
from types import ModuleType
from typing import Any

from ..core import tools
from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches
from ..core.versions import torch_version

_OPSET_OF_TORCH_2_5 = 17
_ONLY_FOR_THE_NEW_EXPORTER = ("dynamo", "dynamic_shapes", "custom_translation_table")


def _patch(onnx: ModuleType, patches: Patches) -> None:
    if tools.running_tool() == tools.EXPORT and torch_version() >= (2, 9):
        patches.wrap(onnx, "export", _export)


def _export(original: Function, *args: Any, **kwargs: Any) -> object:
    """A config's own `export` function may have chosen its exporter, or its opset."""
    writes_a_file = len(args) > 2 or kwargs.get("f") is not None
    if not writes_a_file or any(kwargs.get(name) for name in _ONLY_FOR_THE_NEW_EXPORTER):
        return original(*args, **kwargs)
    if "dynamo" not in inspect.signature(original).parameters:
        raise RuntimeError(
            "This torch no longer has the TorchScript exporter, so it cannot write the ONNX graph that torch 2.5 "
            "wrote. Run the export with an older torch: returnn_python_exe keeps its hash with `hash_overwrite`."
        )
    kwargs.update(dynamo=False, opset_version=kwargs.get("opset_version") or _OPSET_OF_TORCH_2_5)
    return original(*args, **kwargs)


FIX = Fix(
    summary="Exports to ONNX with the exporter and the opset of torch 2.5.",
    needed_by="`tools/torch_export_to_onnx.py` of any RETURNN and MiniReturnn on torch 2.9 or later",
    patches={"torch.onnx": _patch},
    cures=(
        KnownError(
            ("No module named 'onnxscript'", "Failed to convert 'dynamic_axes' to 'dynamic_shapes'"),
            "torch 2.9 changed its ONNX exporter",
        ),
    ),
)
