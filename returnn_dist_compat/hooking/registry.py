"""Every fix, as data.

A hook is "file:function". It gets the module that it has waited for, and a `Patches`.
"""

import enum
from typing import Mapping, NamedTuple


class Scope(enum.Enum):
    """The processes in which a fix acts."""

    ANY = enum.auto()
    JOB = enum.auto()  # RETURNN, its tools and Sisyphus's workers
    MANAGER = enum.auto()  # every process that is no job
    ALL = enum.auto()  # every process, but only with RETURNN_DIST_COMPAT=all


class Hooks(NamedTuple):
    """What a part of the package patches, and where."""

    by_module: Mapping[str, str]  # by the module that each waits for; a shared one is applied once
    scope: Scope = Scope.ANY


class Fix(NamedTuple):
    """One thing that the package changes, and who needs it."""

    summary: str
    needed_by: str  # the versions, so that a reader knows when the fix can go
    since: str  # the release that it came with, so that `explain` knows who has had it
    hooks: Mapping[str, str]  # this field and the next are as in `Hooks`
    scope: Scope = Scope.ANY


_CONSTRUCTOR = {"returnn.torch.distributed": "backend.constructor:patch"}

FIXES = {
    "backend": Fix(
        summary="Gives RETURNN's process group gloo for CPU tensors, and checks the ranks before "
        "they connect.",
        needed_by='RETURNN before 2025-07-19 on torch 2.6 or later; any config with "nccl"; a host '
        "without NCCL",
        since="0.1.0",
        hooks=_CONSTRUCTOR,
    ),
    "data_workers": Fix(
        summary="Keeps data workers out of the process group, and lets them accept a `backend` in "
        "`torch_distributed`.",
        needed_by="RETURNN before 1.20250718.114743",
        since="0.1.0",
        hooks=_CONSTRUCTOR,
    ),
    "timeout": Fix(
        summary="Sets the timeout of RETURNN's process group, and of later groups that name none, "
        "from `RETURNN_DIST_COMPAT_TIMEOUT`.",
        needed_by="RETURNN before 2024-09-19, where the other ranks wait in one call while "
        "rank 0 evaluates",
        since="0.2.0",
        hooks=_CONSTRUCTOR,
    ),
    "launchers": Fix(
        summary="Lets srun and mpirun start the ranks, on one host or several.",
        needed_by="any RETURNN with `torch_distributed` that torchrun does not start",
        since="0.2.0",
        hooks={
            **_CONSTRUCTOR,
            "returnn.config": "cluster.configs:patch_config",
            "returnn.log": "cluster.configs:patch_log",
        },
    ),
    "ddp_iterations": Fix(
        summary="Gives DistributedDataParallel the attribute `num_iterations`, which RETURNN "
        "counts in and nothing reads.",
        needed_by="RETURNN before 2023-11-28 on torch 2.1 or later",
        since="0.1.0",
        hooks={"returnn.torch.distributed": "upgrade.removals:patch_ddp"},
    ),
    "engine_name": Fix(
        summary="Explains the bare `KeyError` for a torch backend in the config's "
        "top-level `backend`.",
        needed_by="such a config, on any RETURNN",
        since="0.1.0",
        hooks={"returnn.util.basic": "backend.constructor:patch_engine_choice"},
    ),
    "checkpoints": Fix(
        summary="Loads checkpoints that hold numpy values, an `argparse.Namespace`, or the classes "
        "and functions of the config's `optimizer`.",
        needed_by="torch 2.6 or later: numpy rates of RETURNN from 2023-11-04 to 2024-10-16 and of "
        "MiniReturnn; such options; fairseq's files",
        since="0.1.0",
        hooks={
            "torch": "upgrade.checkpoints:patch_torch",
            "returnn.torch.updater": "upgrade.checkpoints:patch_updater",
        },
        scope=Scope.JOB,
    ),
    "recipe_loads": Fix(
        summary="Lets any `torch.load` of a config or a recipe read numpy values and a "
        "`Namespace`, unless it sets `weights_only`.",
        needed_by="such calls on torch 2.6 or later, in RETURNN, its tools or a Sisyphus worker",
        since="0.3.0",
        hooks={"torch": "upgrade.checkpoints:patch_torch"},
        scope=Scope.JOB,
    ),
    "learning_rates": Fix(
        summary="Reads a learning-rate file that holds numpy's `repr`, after RETURNN "
        "has failed to.",
        needed_by="any RETURNN and MiniReturnn, for a file that was written under numpy 2",
        since="0.1.0",
        hooks={"returnn.learning_rate_control": "upgrade.numpy_reprs:patch_load"},
    ),
    "plain_learning_rates": Fix(
        summary="Writes the learning-rate file as numpy 1 did, with `0.1` in place of "
        "`np.float64(0.1)`.",
        needed_by="any RETURNN and MiniReturnn on numpy 2",
        since="0.2.0",
        hooks={"returnn.learning_rate_control": "upgrade.numpy_reprs:patch_save"},
    ),
    "numpy_in_configs": Fix(
        summary="Loads a config that holds numpy's `repr`, such as `np.float64(0.1)`, with the "
        "values that numpy 1 wrote. It refuses an array of floats.",
        needed_by="any RETURNN and MiniReturnn, for a config that a Sisyphus manager with "
        "numpy 2 wrote",
        since="0.2.0",
        hooks={"returnn.util.basic": "upgrade.numpy_in_configs:patch"},
    ),
    "numpy_in_variables": Fix(
        summary="Writes a `tk.Variable` as numpy 1 did, and reads one that holds numpy 2's `repr`.",
        needed_by="any Sisyphus on numpy 2",
        since="0.3.0",
        hooks={"sisyphus.job_path": "upgrade.of_sisyphus:patch_variables"},
    ),
    "numpy_removals": Fix(
        summary="Gives RETURNN's pickler and datasets `tostring`, binary `fromstring` and "
        "`reshape(newshape=)` again.",
        needed_by="any RETURNN and MiniReturnn on numpy 2.3 or later",
        since="0.2.0",
        hooks={
            "returnn.util.task_system": "upgrade.removals:patch_pickler",
            "returnn.datasets.generating": "upgrade.removals:patch_numpy",
            "returnn.datasets.util.feature_extraction": "upgrade.removals:patch_numpy",
        },
    ),
    "rasr_caches": Fix(
        summary="Lets RETURNN read compressed RASR caches, mixture sets and word boundaries.",
        needed_by="RETURNN whose `sprint/cache.py` calls `tostring`, on Python 3.9 or later",
        since="0.2.0",
        hooks={"returnn.sprint.cache": "upgrade.removals:patch_array"},
    ),
    "tracebacks": Fix(
        summary="Keeps Python's `traceback` module working after "
        "`better_exchook.replace_traceback_format_tb()`.",
        needed_by="RETURNN before 2025-11-15 on Python 3.13 or later",
        since="0.2.0",
        hooks={"returnn.util.better_exchook": "upgrade.new_python:patch_tracebacks"},
    ),
    "forked_data_workers": Fix(
        summary="Forks data workers where RETURNN leaves the choice to Python, as before "
        "Python 3.14.",
        needed_by="RETURNN from 2023-10-17 to 2024-01-16 on Python 3.14 or later",
        since="0.3.0",
        hooks={"returnn.torch.engine": "upgrade.new_python:patch_data_loader"},
    ),
    "event_loop": Fix(
        summary="Makes the event loop that Sisyphus asks for. It takes an install, or the import "
        "in `settings.py`.",
        needed_by="any Sisyphus on Python 3.14 or later, or with no event loop, as at IPython's "
        "prompt",
        since="0.3.0",
        hooks={"sisyphus.global_settings": "upgrade.of_sisyphus:patch_event_loop"},
    ),
    "stack_traces": Fix(
        summary="Lets Sisyphus save a job that holds a stack trace.",
        needed_by="`JOB_ADD_STACKTRACE_WITH_DEPTH` on Python 3.14, and on later releases of 3.13",
        since="0.3.0",
        hooks={"sisyphus.graph": "upgrade.of_sisyphus:patch_stack_traces"},
    ),
    "warn_of_lost_data": Fix(
        summary="Warns where `distrib_shard_files=True` makes N ranks see 1/N of the data. It "
        "changes nothing.",
        needed_by="RETURNN from 2024-10-15; from 2026-06-11 only below `behavior_version` 26",
        since="0.2.0",
        hooks={"returnn.datasets.distrib_files": "upgrade.silent_faults:patch_dataset"},
    ),
    "warn_of_drifting_rates": Fix(
        summary="Warns where newbob lets the ranks' learning rates drift apart. It "
        "changes nothing.",
        needed_by="RETURNN before 2024-01-10",
        since="0.2.0",
        hooks={"returnn.torch.engine": "upgrade.silent_faults:patch_engine"},
    ),
    "sisyphus_jobs": Fix(
        summary="Takes the fixes from the Sisyphus manager to every job that has a `returnn_root`.",
        needed_by="Sisyphus jobs whose own Python lacks this package",
        since="0.1.0",
        hooks={
            # sisyphus.job is half imported while settings.py runs.
            "sisyphus.graph": "sisyphus.manager:patch_jobs",
            "sisyphus.manager": "sisyphus.manager:patch_manager",
            "sisyphus.toolkit": "sisyphus.manager:patch_toolkit",
            "sisyphus.cleaner": "sisyphus.manager:patch_cleaner",
            "sisyphus.task": "sisyphus.worker:patch",
        },
    ),
    "hash_check": Fix(
        summary="Stops the Sisyphus manager where new software has moved a job's hash, until you "
        "keep or renew it.",
        needed_by="any Sisyphus setup whose Python, Sisyphus or libraries change",
        since="0.3.0",
        hooks={
            "sisyphus.manager": "sisyphus.hashes.check:patch",
            "sisyphus.cleaner": "sisyphus.hashes.console:patch",
        },
        scope=Scope.MANAGER,
    ),
    "tool_checkpoints": Fix(
        summary="Lets the tools that average, inspect, count and export read checkpoints, under "
        "the engine's limits.",
        needed_by="the tools on torch 2.6 or later, for files that need `checkpoints`",
        since="0.2.0",
        hooks={"torch": "upgrade.checkpoints:patch_torch"},
        scope=Scope.JOB,
    ),
    "onnx_export": Fix(
        summary="Exports to ONNX with the exporter and the opset of torch 2.5, where the new "
        "exporter fails before it has run the model.",
        needed_by="RETURNN's export tool, and exports in a Sisyphus worker, on torch 2.9 or later",
        since="0.2.0",
        hooks={"torch.onnx": "upgrade.onnx_export:patch"},
        scope=Scope.JOB,
    ),
    "torchscript": Fix(
        summary="Gives back `torch.jit.script`, `trace`, `load` and the other names whose code "
        "torch still ships.",
        needed_by="such calls on torch 2.16, in RETURNN, its tools or a Sisyphus worker",
        since="0.4.0",
        hooks={"torch": "upgrade.torchscript:patch"},
        scope=Scope.JOB,
    ),
    "any_program": Fix(
        summary="Adds gloo to the NCCL groups of any torch program, with NCCL's results for "
        "CPU tensors.",
        needed_by="programs that send CPU tensors through NCCL groups; only with "
        "`RETURNN_DIST_COMPAT=all`",
        since="0.1.0",
        hooks={"torch": "any_program:patch_torch"},
        scope=Scope.ALL,
    ),
    "lightning_backend": Fix(
        summary="Makes `PL_TORCH_DISTRIBUTED_BACKEND` Lightning's default backend again.",
        needed_by="Lightning 2; only with `RETURNN_DIST_COMPAT=all`",
        since="0.1.0",
        hooks={
            "lightning.fabric.utilities.distributed": "any_program:patch_lightning",
            "lightning_fabric.utilities.distributed": "any_program:patch_lightning",
        },
        scope=Scope.ALL,
    ),
}

# These are no fixes, and cannot be switched off one by one.
ALWAYS = {"hashes": Hooks({"sisyphus.graph": "sisyphus.hashes.keeping:patch"})}
WHILE_ON = {"children": Hooks({"multiprocessing.spawn": "hooking.children:patch"})}
WHILE_OFF = {"opt_out": Hooks(FIXES["sisyphus_jobs"].hooks)}  # tells jobs RETURNN_DIST_COMPAT=0
