"""From torch 2.9, `torch.onnx.export` defaults to another exporter, which old calls do not fit."""

from __future__ import annotations

from typing import Any

from ..hooking import settings
from ..hooking.patching import Function, Patches, intercepting, version_of
from ..hooking.report import acted, say

_OPSET_OF_TORCH_2_5 = 17
_CHOOSE_AN_EXPORTER = ("dynamo", "dynamic_shapes", "custom_translation_table", "fallback")
_REFUSED = (
    "torch's new ONNX exporter has failed after it began to run the model, so its error stands. "
    f"{settings.OLD_ONNX}=1 for the job chooses the exporter of torch 2.5, and keeps the hash. "
    "That one traces the model: it follows only the branches that the example takes."
)


def patch(onnx: Any, patches: Patches) -> None:
    """Wrap the export, on a torch that has the new exporter as its default."""
    if version_of("torch") >= (2, 9):
        patches.wrap(onnx, "export", _export)


def _export(original: Function, *args: Any, **kwargs: Any) -> object:
    """Export as this torch does, or as torch 2.5 did where the new exporter cannot start."""
    import torch

    model = args[0] if args else kwargs.get("model")
    if _needs_the_new_exporter(args, kwargs) or isinstance(model, torch.export.ExportedProgram):
        return original(*args, **kwargs)
    if settings.wants_old_onnx():
        return _as_torch_2_5(original, args, kwargs, f"{settings.OLD_ONNX} asks for it")
    may_have_run = False

    def capture(export: Function, module: object, *more: Any, **options: Any) -> object:
        """The new exporter runs the model only in here. It refuses TorchScript unseen."""
        nonlocal may_have_run
        may_have_run |= not isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction))
        return export(module, *more, **options)

    try:
        with intercepting(torch.export, "export", capture):
            return original(*args, **kwargs)
    except Exception as error:
        if may_have_run:
            say(_REFUSED)
            raise
        reason = f"the new one has failed with {type(error).__name__} before it ran the model"
    return _as_torch_2_5(original, args, kwargs, reason)


def _needs_the_new_exporter(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Say whether the call has chosen an exporter, or names no file, which the old one needs."""
    if any(kwargs.get(name) is not None for name in _CHOOSE_AN_EXPORTER):
        return True
    return not args[2:] and kwargs.get("f") is None


def _as_torch_2_5(
    original: Function, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str
) -> object:
    """Export with the exporter and the default opset of torch 2.5."""
    acted("onnx_export", f"this export uses the exporter of torch 2.5, as {reason}")
    options = {**kwargs, "dynamo": False}
    if options.get("opset_version") is None:
        options["opset_version"] = _OPSET_OF_TORCH_2_5
    return original(*args, **options)
