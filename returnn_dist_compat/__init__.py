"""Run old RETURNN experiments on any torch 2. Importing this package switches it on."""

# Every interpreter start runs this file, so it imports only what `site` has loaded already, and it quotes its
# annotations: `typing` alone would double the cost of a start. It is also imported under other names, such as
# `recipe.returnn_dist_compat`, so the whole package uses relative imports.
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Sequence

    from .groups.add_gloo import ensure_cpu_backend
    from .groups.host import resolve_backend

__version__ = "0.2.0"
__all__ = ["ensure_cpu_backend", "install", "is_installed", "resolve_backend", "uninstall"]

# The start-up table: each file of `fixes/`, and the modules that it waits for.
# Where several fixes wrap one function, the later one is called first.
_FIXES: "dict[str, tuple[str, ...]]" = {
    "data_workers": ("returnn.torch.distributed",),
    "backend": ("returnn.torch.distributed",),
    "timeout": ("returnn.torch.distributed",),
    "launchers": ("returnn.torch.distributed", "returnn.util.basic"),
    "ddp_iterations": ("returnn.torch.distributed",),
    "engine_name": ("returnn.util.basic",),
    "checkpoints": ("returnn.torch.engine",),
    "learning_rates": ("returnn.learning_rate_control",),
    "plain_learning_rates": ("returnn.learning_rate_control",),
    "numpy_in_configs": ("returnn.util.basic",),
    "numpy_removals": (
        "returnn.util.task_system",
        "returnn.datasets.generating",
        "returnn.datasets.util.feature_extraction",
    ),
    "rasr_caches": ("returnn.sprint.cache",),
    "warn_of_lost_data": ("returnn.datasets.distrib_files",),
    "warn_of_drifting_rates": ("returnn.torch.engine",),
    "sisyphus_jobs": ("sisyphus.graph", "sisyphus.manager", "sisyphus.toolkit", "sisyphus.cleaner"),
}
_FIXES_FOR_TOOLS: "dict[str, tuple[str, ...]]" = {  # only where the script's name has "torch_" in it
    "tool_checkpoints": ("torch",),
    "onnx_export": ("torch.onnx",),
}
_FIXES_EVERYWHERE: "dict[str, tuple[str, ...]]" = {
    "any_program": ("torch",),
    "lightning_backend": ("lightning.fabric.utilities.distributed", "lightning_fabric.utilities.distributed"),
}

if "_Finder" not in globals():  # a reload keeps the finder and what it waits for
    _active: "dict[str, tuple[str, ...]]" = {}
    _awaited: "set[str]" = set()
    _is_on = False

    class _Finder:
        @staticmethod
        def find_spec(
            name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
        ) -> "ModuleSpec | None":
            if name not in _awaited:
                return None
            from .core.imports import find_with_callback

            return find_with_callback(_Finder, name, path, target, _apply_fixes)


def install(everywhere: bool = False) -> None:
    """Switch the fixes on, unless `RETURNN_DIST_COMPAT=0`. With `everywhere`, also those for any torch program."""
    global _is_on
    import os  # as a global, the finder would keep it alive into the shutdown, which adds 1% to every start

    mode, skipped = "on", []
    if "RETURNN_DIST_COMPAT" in os.environ or "RETURNN_DIST_COMPAT_SKIP" in os.environ:
        from .core import settings

        mode = settings.mode()
        if mode == "off":
            return
        skipped = settings.skipped_fixes([*_FIXES, *_FIXES_FOR_TOOLS, *_FIXES_EVERYWHERE])
    _is_on = True
    wanted = {**_FIXES_EVERYWHERE, **_FIXES} if everywhere or mode == "all" else {**_FIXES}
    if "torch_" in "".join(getattr(sys, "argv", [])[:1]).rpartition("/")[2]:
        wanted.update(_FIXES_FOR_TOOLS)
    for name in skipped:
        wanted.pop(name, None)
    _activate(wanted)


def uninstall() -> None:
    """Undo every patch. Process groups that exist keep their backends."""
    global _is_on
    from .fixes import undo_all

    _is_on = False
    _active.clear()
    _awaited.clear()
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)
    undo_all()


def is_installed() -> bool:
    """Whether the package is switched on in this process."""
    return _is_on


def _activate(fixes: "dict[str, tuple[str, ...]]") -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    _active.update(fixes)
    _awaited.update(*fixes.values())
    for module in sorted(_awaited.intersection(sys.modules)):
        _apply_fixes(module)


def _apply_fixes(module: str, reloaded: bool = False) -> None:
    from .fixes import apply

    for name, modules in list(_active.items()):
        if module in modules:
            apply(name, module, reloaded)


def __getattr__(name: str) -> object:
    if name == "resolve_backend":
        from .groups.host import resolve_backend

        return resolve_backend
    if name == "ensure_cpu_backend":
        from .groups.add_gloo import ensure_cpu_backend

        return ensure_cpu_backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Sisyphus finds recipes by relative paths, and its workers change directory.
__path__ = [__import__("os").path.abspath(__path__[0])]
install()
if not _is_on:  # a Sisyphus worker drops RETURNN_DIST_COMPAT=0, so the manager has to pass it on
    _activate({"sisyphus_jobs": _FIXES["sisyphus_jobs"]})
