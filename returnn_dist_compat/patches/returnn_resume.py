"""Let RETURNN read its own checkpoints and learning-rate file on torch 2.6 and later, and on numpy 2."""

from __future__ import annotations

import importlib
import re
import sys
from types import SimpleNamespace
from typing import Any, Callable

import numpy
import torch

from .. import checkpoints
from .._patching import wrap, wrapped
from ..host import torch_version


def patch_engine(module: Any) -> None:
    loads_weights_only = torch_version() >= (2, 6)
    if loads_weights_only:
        wrap(module.Engine, "_load_model", _allowing_own_files)  # the model and `preload_from_files`
        wrap(importlib.import_module("returnn.torch.updater").Updater, "load_optimizer", _allowing_own_files)
    if loads_weights_only or not numpy.__version__.startswith("1."):
        wrap(importlib.import_module("returnn.learning_rate_control").LearningRateControl, "load", _load_rates)


def _allowing_own_files(original: Callable[..., Any], owner: Any, *args: Any, **kwargs: Any) -> Any:
    def load(torch_load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # `_load_model` also calls the config's `get_model`, whose loads are not ours to change.
        if not sys._getframe(2).f_globals.get("__name__", "").startswith("returnn."):
            return torch_load(*args, **kwargs)
        return checkpoints.load(torch_load, owner.config.typed_value("optimizer"), *args, **kwargs)

    with wrapped(torch, "load", load):
        return original(owner, *args, **kwargs)


def _load_rates(original: Callable[..., None], control: Any, *args: Any, **kwargs: Any) -> None:
    """The file is the repr of the rates. Older RETURNN lacks `np` to read it, and all lack `array`."""
    try:
        original(control, *args, **kwargs)
    except (NameError, ValueError):
        scalars = {name: getattr(numpy, name) for name in _SCALARS if hasattr(numpy, name)}
        names = {**scalars, "np": SimpleNamespace(**scalars), "array": numpy.array}
        names.update(EpochData=control.EpochData, nan=float("nan"), inf=float("inf"), float=_float)
        with open(control.filename, encoding="utf-8") as file:
            control.epoch_data = eval(file.read(), names)  # as RETURNN does, and has just done


_SCALARS = (
    "float16 float32 float64 longdouble int8 int16 int32 int64 uint8 uint16 uint32 uint64 str_ True_ False_".split()
)


def _float(value: object) -> float:
    """Under numpy 2, RETURNN writes a value that is not finite as float('np.float64(nan)')."""
    return float(re.sub(r"np\.\w+\((.*)\)", r"\1", str(value)))
