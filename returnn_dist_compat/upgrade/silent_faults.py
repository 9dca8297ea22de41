"""Some RETURNN versions give wrong results with no error. We warn, and change nothing."""

from __future__ import annotations

import importlib.util
import sys
from typing import Any, Mapping

from ..hooking.patching import Function, Patches, failing_open
from ..hooking.report import warn_once


def patch_dataset(module: Any, patches: Patches) -> None:
    """Warn where a dataset is sharded twice."""

    def get_sub_dataset_dict(original: Function, dataset: Any, *args: Any, **kwargs: Any) -> object:
        """Look at a sub-dataset's options. RETURNN asks for the first one's at the start."""
        options = original(dataset, *args, **kwargs)
        with failing_open("cannot tell whether this dataset loses data"):
            fault = lost_data(dataset, options)
            if fault and getattr(dataset, "_shard_index", None) == 0:
                warn_once(" ".join(fault))
        return options

    if hasattr(module.DistributeFilesDataset, "_get_sub_dataset_dict"):
        patches.wrap(module.DistributeFilesDataset, "_get_sub_dataset_dict", get_sub_dataset_dict)


def lost_data(dataset: object, returned: object) -> tuple[str, str] | None:
    """Say what happens, and the way out, if `distrib_shard_files=True` shards once more.

    `returned` comes from `_get_sub_dataset_dict`: the options, which some releases put in a tuple.
    """
    options = returned[0] if isinstance(returned, tuple) else returned
    if not isinstance(options, Mapping):
        return None
    ranks = getattr(dataset, "_num_shards", 1)
    again = options.get("_num_shards", 1)
    if ranks <= 1 or again <= 1:
        return None
    return (
        f"With distrib_shard_files=True this RETURNN shards the data twice, so the {ranks} ranks "
        f"together see only 1/{again} of it ({1 / again:.0%}) in each epoch. The job runs as it "
        "always did.",
        'To train on all of it, add `"_num_shards": 1, "_shard_index": 0` to what '
        "get_sub_epoch_dataset returns, or pin a RETURNN of 2026-06-11 or later with "
        "behavior_version = 26. Either changes the results, and should change the hash.",
    )


def patch_engine(module: Any, patches: Patches) -> None:
    """Warn where each rank would choose a learning rate of its own."""

    def init_train(original: Function, engine: Any, *args: Any, **kwargs: Any) -> object:
        result = original(engine, *args, **kwargs)
        with failing_open("cannot tell whether the learning rates may drift"):
            context = importlib.import_module("returnn.torch.distributed").get_ctx(engine.config)
            if context and context.rank() == 0 and context.size() > 1:
                if fault := drifting_rates(module, engine.config, engine.learning_rate_control):
                    warn_once(" ".join(fault))
        return result

    if _keeps_scores_on_rank_0() and hasattr(module.Engine, "init_train_from_config"):
        patches.wrap(module.Engine, "init_train_from_config", init_train)


def drifting_rates(engine_module: Any, config: Any, control: Any) -> tuple[str, str] | None:
    """Say what happens, and the way out, if each rank's newbob would choose its own rate."""
    if not (_keeps_scores_on_rank_0() and control.need_error_info):
        return None
    epochs = range(2, engine_module.Engine.config_get_final_epoch(config) + 1)
    given = control.default_learning_rates or {}
    first = next((epoch for epoch in epochs if epoch not in given), None)
    if first is None:
        return None
    return (
        "In this RETURNN only rank 0 gets the dev score, which learning_rate_control = "
        f"{config.value('learning_rate_control', None)!r} reads. From epoch {first} on the ranks' "
        "learning rates can drift apart, and the learning-rate file shows only those of rank 0. "
        "The job runs as it always did.",
        "To avoid it, pin a RETURNN of 2024-01-11 or later, or give `learning_rates` for every "
        "epoch. Either changes the results and the hash.",
    )


def _keeps_scores_on_rank_0() -> bool:
    """Say whether this RETURNN gives the dev score to rank 0 alone.

    Its cure of 2024-01-10 added no name to look for, and failed an assertion until the next day.
    The function that we look for came in between. MiniReturnn has no distributed training.
    """
    if hasattr(sys.modules.get("returnn.torch.data.extern_data"), "raw_dict_can_split_batch"):
        return False
    return importlib.util.find_spec("returnn.torch.distributed") is not None
