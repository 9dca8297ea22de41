"""Under srun or mpirun, give a config the variables of its rank, if it is certain to be a rank."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any, Iterable

from ..hooking import children
from ..hooking.patching import Function, Patches, failing_open
from ..hooking.report import say, tagged
from . import ClusterError, config_syntax, rank_env
from .variables import RANK_VARIABLES, has_launcher

# The configs that have run without the variables, and the modules that those have imported.
_loaded_without: list[str] = []


def patch_config(module: Any, patches: Patches) -> None:
    """Look at each config before RETURNN runs it."""
    if has_launcher() and not multiprocessing.parent_process():
        patches.wrap(module.Config, "load_file", _load_file)


def patch_log(module: Any, patches: Patches) -> None:
    """Take the variables back where a later config, or an option, has ended the distribution."""

    def init_by_config(original: Function, log: object, config: Any) -> object:
        if config.typed_value("torch_distributed") is None:
            rank_env.withdraw()
        return original(log, config)

    if has_launcher():
        patches.wrap(module.Log, "init_by_config", init_by_config)


def _load_file(original: Function, config: object, f: object) -> object:
    """Run a config, with its rank's variables if it is certain to be distributed.

    `f` is RETURNN's name for the argument, a path or a stream.
    """
    with failing_open("cannot derive this rank's variables for the config"):
        if rank_env.missing() and _is_certainly_a_rank(f):
            rank_env.export_before_the_config()
    modules = set(sys.modules)
    try:
        result = original(config, f)
    except KeyError as error:
        if error.args and error.args[0] in RANK_VARIABLES and rank_env.missing():
            say(f"error: {_too_early([error.args[0]])}")
        raise
    if rank_env.missing() and isinstance(f, str):
        _loaded_without.append(os.path.abspath(f))
        _loaded_without.extend(_own_files(sys.modules.keys() - modules))
    return result


def _is_certainly_a_rank(file: object) -> bool:
    """Say whether a config is distributed, and leaves its rank to the launcher."""
    if not isinstance(file, str) or not os.path.isfile(file):
        return False
    tree = config_syntax.parse(Path(file).read_bytes())
    if config_syntax.sets_its_rank(tree):
        return False
    return bool(children.inherited.get("is_distributed")) or config_syntax.is_distributed(tree)


def _own_files(modules: Iterable[str]) -> list[str]:
    """Return the sources of those modules that belong to no library."""
    libraries = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))
    files = []
    for name in modules:
        if name.partition(".")[0] in ("returnn", "returnn_dist_compat"):
            continue
        with contextlib.suppress(AttributeError, KeyError):
            # `getattr` would make a lazy module load.
            path = object.__getattribute__(sys.modules[name], "__file__")
            if path.endswith(".py") and not any(part in path for part in libraries):
                files.append(path)
    return list(filter(os.path.isfile, files))  # torch.ops names a file that is not there


def refuse_if_read_too_early() -> None:
    """Stop a job whose config has looked for variables that we are only now about to set."""
    if not _loaded_without:
        return
    missing = rank_env.missing()
    names = []
    with failing_open("cannot tell whether the config has looked for its rank"):
        trees = [config_syntax.parse(Path(path).read_bytes()) for path in _loaded_without]
        names = [name for name in config_syntax.read_while_loading(trees) if name in missing]
    if names:
        raise ClusterError(_too_early(names))


def _too_early(names: list[str]) -> str:
    """Return the error for a config that has read these variables before we could set them."""
    return tagged(
        "rank-read-too-early",
        f"The config reads {', '.join(names)} while it loads. Under srun or mpirun, we set such "
        "variables that early only for a config that assigns a dict to `torch_distributed` at its "
        "top level, outside any `if`. Write that, or start the ranks with torchrun, which keeps "
        'the hash: in Sisyphus with distributed_launch_cmd="torchrun".',
    )
