"""Old RETURNN keeps the scores on rank 0, and each rank's newbob then chooses a learning rate of its own."""

from __future__ import annotations

import functools
import importlib
from types import ModuleType
from typing import Any

from ..core.fix import Fix
from ..core.patching import Function, Patches, module_view, replacing
from ..core.report import warn_once


def _patch(module: ModuleType, patches: Patches) -> None:
    if _is_from_before_april_2024(module):
        patches.wrap(module.Engine, "init_train_from_config", functools.partial(_after_init, module))


def _after_init(module: ModuleType, original: Function, engine: Any, *args: Any, **kwargs: Any) -> object:
    result = original(engine, *args, **kwargs)
    context = importlib.import_module("returnn.torch.distributed").get_ctx(engine.config)
    if context and context.rank() == 0 and context.size() > 1:
        warning = describe(module, engine.config, engine.learning_rate_control)
        if warning:
            warn_once(f"{warning} {WAY_OUT}")
    return result


def describe(engine_module: ModuleType, config: Any, control: Any) -> str | None:
    """The fault, if a training of this config on several ranks has it."""
    if not (_is_from_before_april_2024(engine_module) and control.need_error_info):
        return None
    given = control.default_learning_rates or {}
    epochs = range(2, engine_module.Engine.config_get_final_epoch(config) + 1)
    first = next((epoch for epoch in epochs if epoch not in given), None)
    if first is None or _shares_its_scores(engine_module):
        return None
    return (
        f"In this RETURNN only rank 0 gets the dev score, which learning_rate_control = "
        f"{config.value('learning_rate_control', None)!r} reads. From epoch {first} on the ranks' learning rates can "
        "drift apart, and the learning-rate file shows only those of rank 0. The job runs as it always did."
    )


def _is_from_before_april_2024(engine_module: ModuleType) -> bool:
    """So that the trial below meets only code that we know. MiniReturnn has no distributed training."""
    if not hasattr(engine_module.Engine, "init_train_from_config"):
        return False
    try:
        context = importlib.import_module("returnn.torch.distributed").DistributedContext
    except (ImportError, AttributeError):
        return False
    return not hasattr(context, "_check_no_unknown_opts")


def _shares_its_scores(engine_module: ModuleType) -> bool:
    """The cure of 2024-01-10 added no name to look for. So let a dummy engine evaluate, and see what it sends."""
    from unittest import mock

    engine, distributed = mock.MagicMock(eval_datasets={}), mock.MagicMock()
    with replacing(engine_module, "torch", module_view(engine_module.torch, distributed=distributed)):
        with replacing(engine_module, "log", mock.MagicMock()):
            try:
                engine_module.Engine.eval_model(engine)
            except Exception:
                return True  # it has tried to use what it received, or we cannot tell
    return bool(distributed.broadcast_object_list.called)


WAY_OUT = (
    "To avoid it, pin a RETURNN of 2024-01-11 or later, or give `learning_rates` for every epoch. Either changes the "
    "results and the hash."
)

FIX = Fix(
    summary="Warns where newbob lets the ranks' learning rates drift apart. It changes nothing.",
    needed_by="RETURNN before 2024-01-10",
    patches={"returnn.torch.engine": _patch},
)
