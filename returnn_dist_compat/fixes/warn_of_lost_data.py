"""`distrib_shard_files=True` gives each rank its share of the files, and then shards those once more."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any, Mapping

from ..core.fix import Fix
from ..core.patching import Function, Patches
from ..core.report import warn

_WARNED = "_RETURNN_DIST_COMPAT_WARNED_OF_LOST_DATA"  # in the environment, as data workers build the dataset again


def _patch(module: ModuleType, patches: Patches) -> None:
    if hasattr(module.DistributeFilesDataset, "_get_sub_dataset_dict"):
        patches.wrap(module.DistributeFilesDataset, "_get_sub_dataset_dict", _watch)


def _watch(original: Function, dataset: Any, *args: Any, **kwargs: Any) -> object:
    """RETURNN asks for the first sub-dataset's options at the start, to learn the shapes of the data."""
    options = original(dataset, *args, **kwargs)
    warning = describe(dataset, options)
    if warning and dataset._shard_index == 0 and _WARNED not in os.environ:
        os.environ[_WARNED] = "1"
        warn(f"{warning} {WAY_OUT}")
    return options


def describe(dataset: object, sub_dataset_options: object) -> str | None:
    """The fault, if this dataset has it."""
    options = sub_dataset_options[0] if isinstance(sub_dataset_options, tuple) else sub_dataset_options
    ranks = getattr(dataset, "_num_shards", 1)
    again = options.get("_num_shards", 1) if isinstance(options, Mapping) else 1
    if ranks < 2 or again < 2:
        return None
    return (
        f"With distrib_shard_files=True this RETURNN shards the data twice, so the {ranks} ranks together see only "
        f"1/{again} of it ({1 / again:.0%}) in each epoch. The job runs as it always did."
    )


WAY_OUT = (
    'To train on all of it, add `"_num_shards": 1, "_shard_index": 0` to what get_sub_epoch_dataset returns, or pin a '
    "RETURNN of 2026-06-11 or later with behavior_version = 26. Either changes the results, and should change the hash."
)

FIX = Fix(
    summary="Warns where `distrib_shard_files=True` makes N ranks see 1/N of the data. It changes nothing.",
    needed_by="RETURNN from 2024-10-15; from 2026-06-11 only below `behavior_version` 26",
    patches={"returnn.datasets.distrib_files": _patch},
)
