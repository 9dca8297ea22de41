"""In a child of the doctor: open the files that a job would load, and look for silent faults."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import re
import traceback
from types import SimpleNamespace
from typing import Any, Callable, Iterator, Sequence
from unittest import mock

from ...hooking.patching import Function, intercepting
from ...upgrade.silent_faults import drifting_rates, lost_data
from .reports import described


class _Seen(Exception):
    """Ends a call of RETURNN's once we have seen what it passes on."""


def open_files(config: Any, inputs: Sequence[str]) -> dict[str, str | None]:
    """Return for each file why it cannot be loaded, or None."""
    results: dict[str, str | None] = {}

    def attempt(name: str, action: Callable[[], object]) -> None:
        try:
            action()
            results.setdefault(name, None)
        except Exception as error:
            results[name] = described(error)

    paths = list(inputs)
    if config is not None and not inputs and _uses_torch():
        attempt("the last checkpoint", lambda: paths.extend(_checkpoints_of(config)))
        results = {name: error for name, error in results.items() if error}
        rates = config.value("learning_rate_file", None)
        if rates and os.path.exists(rates) and config.value("task", "train") == "train":
            attempt(rates, lambda: _rate_control(config))
    for path in paths:
        attempt(path, functools.partial(_load, path, config))
    return results


def _uses_torch() -> bool:
    engines = getattr(importlib.import_module("returnn.util.basic"), "BackendEngine", None)
    with contextlib.suppress(Exception):  # the start has failed before RETURNN chose
        return not engines or bool(engines.is_torch_selected())
    return False


def _checkpoints_of(config: Any) -> Iterator[str]:
    """Yield the files that RETURNN would load at the start of this config."""
    trains = config.value("task", "train") == "train"
    epoch, model = importlib.import_module("returnn.torch.engine").Engine.get_epoch_model(config)
    if model:
        stem = re.sub(r"\.pt$", "", model)
        yield f"{stem}.pt"
        resumes = trains and epoch
        if resumes and (os.path.exists(f"{stem}.opt.pt") or _needs_the_optimizer(config)):
            yield f"{stem}.opt.pt"
    for options in (config.typed_value("preload_from_files") or {}).values():
        is_loaded = _is_preloaded(options.get("init_for_train", False), trains, bool(epoch))
        if is_loaded and options.get("filename"):
            yield os.fspath(options["filename"])


def _is_preloaded(init_for_train: object, trains: bool, has_a_checkpoint: bool) -> bool:
    """Say whether RETURNN would now load an entry of `preload_from_files`."""
    if init_for_train == "always":
        return True
    if init_for_train:
        return trains and not has_a_checkpoint
    return not trains


def _needs_the_optimizer(config: Any) -> bool:
    """Say whether RETURNN refuses to resume without the optimizer's file."""
    if config.bool("allow_missing_optimizer_checkpoint", False):
        return False
    return not config.value("load", None)


def _load(path: str, config: Any) -> None:
    """Load a file by RETURNN's own call of `torch.load`, and so with its arguments and our fix.

    The tensors go to no device.
    """
    open(path, "rb").close()
    if path.endswith(".safetensors"):  # no pickle, so no upgrade refuses it
        return
    if config is None:
        config = importlib.import_module("returnn.config").Config()
    updater = mock.MagicMock(_device="meta", config=config)
    try:
        importlib.import_module("returnn.torch.updater").Updater.load_optimizer(updater, path)
    except Exception as error:  # what follows the call may fail, as there is no real optimizer
        if any(frame.name == "load" for frame in traceback.extract_tb(error.__traceback__)):
            raise


def _rate_control(config: Any) -> object:
    """Build the config's learning-rate control, which reads the learning-rate file."""
    module = importlib.import_module("returnn.learning_rate_control")
    return module.load_learning_rate_control_from_config(config)


def silent_faults(config: Any, ranks: int) -> list[tuple[str, str]]:
    """Return what happens, and the way out. A config that fails here has a louder finding."""
    found = []
    with contextlib.suppress(Exception):
        engine = importlib.import_module("returnn.torch.engine")
        fault = drifting_rates(engine, config, _rate_control(config))
        if fault and config.value("task", "train") == "train":
            found.append(fault)
    with contextlib.suppress(Exception):
        train = config.typed_value("train")
        if callable(train):
            train = train()
        for options in _sharding_datasets(train):
            if fault := _try_sharding(options, ranks):
                return [*found, fault]
    return found


def _sharding_datasets(value: object) -> Iterator[dict[str, object]]:
    """Yield the options of each dataset that has `distrib_shard_files`, at any depth."""
    if isinstance(value, dict) and value.get("distrib_shard_files"):
        yield value
    elif isinstance(value, dict):
        yield from _sharding_datasets(list(value.values()))
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _sharding_datasets(item)


def _try_sharding(options: dict[str, object], ranks: int) -> tuple[str, str] | None:
    """Build the dataset as rank 0 would, up to the options of its first sub-dataset.

    It reads no data.
    """
    module = importlib.import_module("returnn.datasets.distrib_files")

    def watch(original: Function, dataset: object, *args: Any, **kwargs: Any) -> None:
        raise _Seen(lost_data(dataset, original(dataset, *args, **kwargs)))

    context = SimpleNamespace(rank=lambda: 0, size=lambda: ranks)
    distributed = importlib.import_module("returnn.torch.distributed")
    try:
        with intercepting(distributed, "get_ctx", lambda *_, **__: context):
            with intercepting(module.DistributeFilesDataset, "_get_sub_dataset_dict", watch):
                importlib.import_module("returnn.datasets.basic").init_dataset(options)
    except _Seen as seen:
        return seen.args[0]  # type: ignore[no-any-return]
    return None
