"""Let a data worker ask RETURNN for its rank."""

from __future__ import annotations

import importlib
import multiprocessing
import os
import sys
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

from ..core import data_workers
from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches, Undo, intercepting

_PACKAGE = __name__.rpartition(".fixes.")[0]


def _patch(module: ModuleType, patches: Patches) -> None:
    context = module.DistributedContext
    patches.wrap(context, "__init__", _construct)
    if hasattr(context, "_check_no_unknown_opts"):
        patches.wrap(context, "_check_no_unknown_opts", _count_backend_as_read)
    patches.add("spawned children", _activate_in_spawned_children)


def _construct(original: Function, context: object, *args: Any, **kwargs: Any) -> None:
    """Before 1.20250221, a worker that wants its rank joins the group as that rank again, and gloo hangs."""
    import torch.distributed as dist

    parent = data_workers.parent_rank()
    if parent is None:
        original(context, *args, **kwargs)
        if dist.is_available() and dist.is_initialized() and data_workers.RETURNNS_OWN not in os.environ:
            data_workers.pass_on(data_workers.Parent(dist.get_rank(), dist.get_world_size()))
        return
    with intercepting(dist, "init_process_group", lambda *_, **__: None):
        with intercepting(dist, "get_rank", lambda *_: parent.rank):
            with intercepting(dist, "get_world_size", lambda *_: parent.size):
                original(context, *args, **kwargs)


def _count_backend_as_read(original: Function, context: object, *args: Any, **kwargs: Any) -> None:
    """From 1.20250221 to 1.20250717, workers skip the init, never read the key, and die of an unread option."""
    getattr(context, "_opts", {}).get("backend")
    original(context, *args, **kwargs)


def _activate_in_spawned_children() -> Undo:
    """For a package that was imported but not installed. multiprocessing pickles `_config` for each child."""
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    config[_PACKAGE] = _Activation()
    return lambda: config.pop(_PACKAGE, None)


class _Activation:
    def __reduce__(self) -> tuple[object, ...]:
        package = sys.modules.get(_PACKAGE)
        if package and getattr(PathFinder.find_spec(_PACKAGE), "origin", None) == package.__file__:
            return _activate, ("any_program:" in package._active,)
        return bool, ()  # the child could not import us, or gets the package in another way


def _activate(everywhere: bool) -> _Activation:
    """Runs in the child, which has its parent's sys.path by then."""
    importlib.import_module(_PACKAGE).install(everywhere)
    return _Activation()


FIX = Fix(
    summary="Keeps data workers out of the process group, and lets them accept a `backend` in `torch_distributed`.",
    needed_by="RETURNN before 1.20250718.114743",
    patches={"returnn.torch.distributed": _patch},
    cures=(KnownError(("The keys {'backend'} were not read",), "data workers reject the backend key"),),
)
