"""Every fix, as data. A hook is "file:function"; it gets the module that it has waited for, and a `Patches`."""

from typing import Mapping, NamedTuple


class Fix(NamedTuple):
    summary: str
    needed_by: str  # the versions, so that a reader knows when the fix can go
    hooks: Mapping[str, str]  # by the module that each waits for; a hook that fixes share is applied once
    scope: str = "any"  # "returnn": in RETURNN and its tools; "manager": in no worker; "all": only with that mode


_CONSTRUCTOR = {"returnn.torch.distributed": "backend.constructor:patch"}

FIXES = {
    "backend": Fix(
        "Gives RETURNN's process group gloo for CPU tensors, and checks the ranks before they connect.",
        'RETURNN before 2025-07-19 on torch 2.6 or later; any config with "nccl"; a host without NCCL',
        _CONSTRUCTOR,
    ),
    "data_workers": Fix(
        "Keeps data workers out of the process group, and lets them accept a `backend` in `torch_distributed`.",
        "RETURNN before 1.20250718.114743",
        _CONSTRUCTOR,
    ),
    "timeout": Fix(
        "Sets the timeout of RETURNN's process group from `RETURNN_DIST_COMPAT_TIMEOUT`.",
        "RETURNN before 2024-09-19, where the other ranks wait in one call while rank 0 evaluates",
        _CONSTRUCTOR,
    ),
    "launchers": Fix(
        "Lets srun and mpirun start the ranks, on one host or several.",
        "any RETURNN",
        {**_CONSTRUCTOR, "returnn.util.basic": "cluster.variables:patch_configs"},
    ),
    "ddp_iterations": Fix(
        "Gives DistributedDataParallel the attribute `num_iterations`, which RETURNN counts in and nothing reads.",
        "RETURNN before 2023-11-28 on torch 2.1 or later",
        {"returnn.torch.distributed": "upgrade.removals:patch_ddp"},
    ),
    "engine_name": Fix(
        "Explains the bare `KeyError` for a torch backend in the config's top-level `backend`.",
        "any RETURNN",
        {"returnn.util.basic": "backend.constructor:patch_engine_choice"},
    ),
    "checkpoints": Fix(
        "Loads checkpoints that hold numpy values, or the classes and functions of the config's `optimizer`.",
        "any RETURNN and MiniReturnn on torch 2.6 or later",
        {"torch": "upgrade.checkpoints:patch_torch", "returnn.torch.updater": "upgrade.checkpoints:patch_updater"},
        scope="returnn",
    ),
    "learning_rates": Fix(
        "Reads a learning-rate file that holds numpy's `repr`, after RETURNN has failed to.",
        "any RETURNN and MiniReturnn, for a file that was written under numpy 2",
        {"returnn.learning_rate_control": "upgrade.learning_rates:patch_load"},
    ),
    "plain_learning_rates": Fix(
        "Writes the learning-rate file as numpy 1 did, with `0.1` in place of `np.float64(0.1)`.",
        "any RETURNN and MiniReturnn on numpy 2",
        {"returnn.learning_rate_control": "upgrade.learning_rates:patch_save"},
    ),
    "numpy_in_configs": Fix(
        "Loads a config that holds numpy's `repr`, such as `np.float64(0.1)`, with the values that numpy 1 wrote.",
        "any RETURNN and MiniReturnn, for a config that a Sisyphus manager with numpy 2 wrote",
        {"returnn.util.basic": "upgrade.numpy_in_configs:patch"},
    ),
    "numpy_removals": Fix(
        "Gives RETURNN's pickler and datasets `tostring`, binary `fromstring` and `reshape(newshape=)` again.",
        "any RETURNN and MiniReturnn on numpy 2.3 or later",
        {
            "returnn.util.task_system": "upgrade.removals:patch_pickler",
            "returnn.datasets.generating": "upgrade.removals:patch_numpy",
            "returnn.datasets.util.feature_extraction": "upgrade.removals:patch_numpy",
        },
    ),
    "rasr_caches": Fix(
        "Lets RETURNN read compressed RASR caches, mixture sets and word boundaries.",
        "RETURNN whose `sprint/cache.py` calls `tostring`, on Python 3.9 or later",
        {"returnn.sprint.cache": "upgrade.removals:patch_array"},
    ),
    "tracebacks": Fix(
        "Keeps Python's `traceback` module working after `better_exchook.replace_traceback_format_tb()`.",
        "RETURNN before 2025-11-15 on Python 3.13 or later",
        {"returnn.util.better_exchook": "upgrade.new_python:patch_tracebacks"},
    ),
    "warn_of_lost_data": Fix(
        "Warns where `distrib_shard_files=True` makes N ranks see 1/N of the data. It changes nothing.",
        "RETURNN from 2024-10-15; from 2026-06-11 only below `behavior_version` 26",
        {"returnn.datasets.distrib_files": "upgrade.silent_faults:patch_dataset"},
    ),
    "warn_of_drifting_rates": Fix(
        "Warns where newbob lets the ranks' learning rates drift apart. It changes nothing.",
        "RETURNN before 2024-01-10",
        {"returnn.torch.engine": "upgrade.silent_faults:patch_engine"},
    ),
    "sisyphus_jobs": Fix(
        "Takes the fixes from the Sisyphus manager to every job that has a `returnn_root`.",
        "Sisyphus jobs whose own Python lacks this package",
        {
            "sisyphus.graph": "sisyphus.manager:patch_jobs",  # sisyphus.job is half imported while settings.py runs
            "sisyphus.manager": "sisyphus.manager:patch_manager",
            "sisyphus.toolkit": "sisyphus.manager:patch_toolkit",
            "sisyphus.task": "sisyphus.worker:patch",
        },
    ),
    "hash_check": Fix(
        "Stops the Sisyphus manager where a new Python has moved hashes, and warns of those that moved otherwise.",
        "any Sisyphus; most of all one from before 2024-10-11 that moves to or from Python 3.11 or later",
        {"sisyphus.manager": "sisyphus.hash_check:patch"},
        scope="manager",
    ),
    "tool_checkpoints": Fix(
        "Lets the tools that average, inspect, count and export read checkpoints, under the engine's limits.",
        "the tools of any RETURNN and MiniReturnn on torch 2.6 or later",
        {"torch": "upgrade.checkpoints:patch_torch"},
        scope="returnn",
    ),
    "onnx_export": Fix(
        "Exports to ONNX with the exporter and the opset of torch 2.5.",
        "`tools/torch_export_to_onnx.py` of any RETURNN and MiniReturnn on torch 2.9 or later",
        {"torch.onnx": "upgrade.onnx_export:patch"},
        scope="returnn",
    ),
    "any_program": Fix(
        "Adds gloo to the NCCL groups of any torch program, with NCCL's results for CPU tensors.",
        "programs that send CPU tensors through NCCL groups; only with `RETURNN_DIST_COMPAT=all`",
        {"torch": "any_program:patch_torch"},
        scope="all",
    ),
    "lightning_backend": Fix(
        "Makes `PL_TORCH_DISTRIBUTED_BACKEND` Lightning's default backend again.",
        "Lightning 2; only with `RETURNN_DIST_COMPAT=all`",
        {
            "lightning.fabric.utilities.distributed": "any_program:patch_lightning",
            "lightning_fabric.utilities.distributed": "any_program:patch_lightning",
        },
        scope="all",
    ),
}

# These are no fixes, and cannot be switched off. The second passes RETURNN_DIST_COMPAT=0 on to the jobs.
ALWAYS = {"hashes": Fix("", "", {"sisyphus.graph": "sisyphus.hashes:patch"})}
WHILE_OFF = {"opt_out": FIXES["sisyphus_jobs"]}
