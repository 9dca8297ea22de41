"""From torch 2.9, `torch.onnx.export` defaults to another exporter, which RETURNN's call does not fit."""

import inspect
from typing import Any

from ..hooking.patching import Function, Patches, version_of
from ..hooking.record import is_tool
from ..hooking.report import tagged

_OPSET_OF_TORCH_2_5 = 17
_ONLY_FOR_THE_NEW_EXPORTER = ("dynamo", "dynamic_shapes", "custom_translation_table")


def patch(onnx: Any, patches: Patches) -> None:
    if is_tool and version_of("torch") >= (2, 9):
        patches.wrap(onnx, "export", _export)


def _export(original: Function, *args: Any, **kwargs: Any) -> object:
    """A config's own `export` function may have chosen its exporter, or its opset."""
    writes_a_file = len(args) > 2 or kwargs.get("f") is not None
    if not writes_a_file or any(kwargs.get(name) for name in _ONLY_FOR_THE_NEW_EXPORTER):
        return original(*args, **kwargs)
    if "dynamo" not in inspect.signature(original).parameters:
        text = (
            "This torch no longer has the TorchScript exporter, so it cannot write the ONNX graph that torch 2.5 "
            "wrote. Run the export with an older torch: returnn_python_exe keeps its hash with `hash_overwrite`."
        )
        raise RuntimeError(tagged("no-exporter", text))
    kwargs.update(dynamo=False, opset_version=kwargs.get("opset_version") or _OPSET_OF_TORCH_2_5)
    return original(*args, **kwargs)
