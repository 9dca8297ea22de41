"""From torch 2.6, `torch.load` defaults to `weights_only=True`, and refuses RETURNN's files."""

from __future__ import annotations

import contextvars
import sys
from typing import Any, Callable

from ..hooking import record
from ..hooking.patching import Function, Patches, importers, version_of
from ..hooking.report import acted
from . import load_errors, safe_loading

_optimizer_options: contextvars.ContextVar[object]
_optimizer_options = contextvars.ContextVar("optimizer", default=None)
# For the call that this thread is in: what adds our objects to the user's.
_widen: contextvars.ContextVar[Callable[[Any], Any] | None]
_widen = contextvars.ContextVar("widen", default=None)


def patch_torch(torch: Any, patches: Patches) -> None:
    """Wrap `torch.load`, and the one private function through which it asks what is allowed.

    torch's public `safe_globals` changes one set for all threads, and in a set the user's entry for
    a name cannot be made to win over ours.
    """
    if version_of("torch") < (2, 6):
        return
    patches.wrap(torch._weights_only_unpickler, "_get_user_allowed_globals", _allowed_objects)
    home, *others = importers(torch.serialization, "load")
    patches.wrap(home, "load", _load)
    for module in others:  # the same object, or it could not be pickled
        patches.replace(module, "load", home.load)


def patch_updater(module: Any, patches: Patches) -> None:
    """Note the config's `optimizer` while RETURNN loads the optimizer's state."""

    def load_optimizer(original: Function, updater: Any, *args: Any, **kwargs: Any) -> object:
        before = _optimizer_options.set(updater.config.typed_value("optimizer"))
        try:
            return original(updater, *args, **kwargs)
        finally:
            _optimizer_options.reset(before)

    if version_of("torch") >= (2, 6):
        patches.wrap(module.Updater, "load_optimizer", load_optimizer)


def _allowed_objects(original: Function) -> object:
    """Return what `torch.load` may build: the user's list, widened during our calls."""
    widen = _widen.get()
    if widen is None:
        return original()
    return widen(original())


def _load(torch_load: Function, *args: Any, **kwargs: Any) -> object:
    """Run `torch.load`, with more allowed objects if the caller leaves `weights_only` open."""
    caller = str(sys._getframe(2).f_globals.get("__name__"))
    fix, options = _fix_for(caller)
    if not record.is_on(fix) or kwargs.get("weights_only") is not None:
        return torch_load(*args, **kwargs)
    return load(torch_load, fix, options, *args, **kwargs)


def _fix_for(caller: str) -> tuple[str, object]:
    """Return the fix that a module's call belongs to, and the optimizer's options for it."""
    if caller.startswith("returnn."):
        return "checkpoints", _optimizer_options.get()
    if caller != "__main__" or not record.is_tool:
        return "recipe_loads", _optimizer_options.get()
    configs = sys.modules.get("returnn.config")
    if configs is None or configs.get_global_config(raise_exception=False) is None:
        return "tool_checkpoints", None
    return "tool_checkpoints", configs.get_global_config().typed_value("optimizer")


def load(torch_load: Function, fix: str, options: object, /, *args: Any, **kwargs: Any) -> Any:
    """Call `torch_load`, with more allowed objects for this call and thread alone."""
    file = args[0] if args else kwargs.get("f")
    allowance = safe_loading.Allowance(options)
    before = _widen.set(allowance.beside)
    try:
        result = torch_load(*args, **kwargs)
    except Exception as error:
        # A recipe may try any file, and expect it to fail.
        load_errors.add_advice(error, file, names_damage=fix != "recipe_loads")
        raise
    finally:
        _widen.reset(before)
    if allowance.used:
        objects = ", ".join(sorted(allowance.used))
        acted(fix, f"{load_errors.name_of(file)} has loaded with {objects}")
    return result
