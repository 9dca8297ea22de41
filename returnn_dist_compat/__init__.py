"""Run old RETURNN experiments on any torch 2. Importing this package switches it on."""

# Every interpreter start runs this file, so it imports only what `site` has loaded already, and it quotes its
# annotations: `typing` alone would double the cost of a start. It is also imported under other names, such as
# `recipe.returnn_dist_compat`, so the whole package uses relative imports.
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .groups.add_gloo import ensure_cpu_backend
    from .groups.host import resolve_backend

__version__ = "0.2.0"
__all__ = ["ensure_cpu_backend", "install", "is_installed", "resolve_backend", "uninstall"]

# The start-up table: each file of `fixes/`, and the modules that it waits for. As text, it costs a start nothing.
# Where several fixes wrap one function, the later one is called first.
_FIXES = """
data_workers: returnn.torch.distributed
backend: returnn.torch.distributed
timeout: returnn.torch.distributed
launchers: returnn.torch.distributed returnn.util.basic
ddp_iterations: returnn.torch.distributed
engine_name: returnn.util.basic
checkpoints: returnn.torch.engine
learning_rates: returnn.learning_rate_control
plain_learning_rates: returnn.learning_rate_control
numpy_in_configs: returnn.util.basic
numpy_removals: returnn.util.task_system returnn.datasets.generating returnn.datasets.util.feature_extraction
rasr_caches: returnn.sprint.cache
tracebacks: returnn.util.better_exchook
warn_of_lost_data: returnn.datasets.distrib_files
warn_of_drifting_rates: returnn.torch.engine
sisyphus_jobs: sisyphus.graph sisyphus.manager sisyphus.toolkit sisyphus.cleaner
"""
_FIXES_FOR_TOOLS = """
tool_checkpoints: torch
onnx_export: torch.onnx
"""
_FIXES_EVERYWHERE = """
any_program: torch
lightning_backend: lightning.fabric.utilities.distributed lightning_fabric.utilities.distributed
"""

if "_Finder" not in globals():  # a reload keeps the finder and what it waits for
    _active = ""  # the lines of the table that are switched on
    _is_on = False

    class _Finder:
        @staticmethod
        def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
            if name not in _active or name not in _active.split():
                return None
            from .fixes import find_spec

            return find_spec(_Finder, _active, name, path, target)


def install(everywhere: bool = False) -> None:
    """Switch the fixes on, unless `RETURNN_DIST_COMPAT=0`. With `everywhere`, also those for any torch program."""
    global _is_on
    import os  # as a global, the finder would keep it alive into the shutdown, which adds 1% to every start

    table = _FIXES + _FIXES_FOR_TOOLS if "torch_" in "".join(getattr(sys, "argv", ())[:1]) else _FIXES
    if everywhere or "RETURNN_DIST_COMPAT" in os.environ or "RETURNN_DIST_COMPAT_SKIP" in os.environ:
        from .core.table import chosen_by_the_user

        table = chosen_by_the_user(table, _FIXES_EVERYWHERE, _FIXES_FOR_TOOLS, everywhere)
    if table:
        _is_on = True
        _activate(table)


def uninstall() -> None:
    """Undo every patch. Process groups that exist keep their backends."""
    global _active, _is_on
    from .fixes import undo_all

    _active, _is_on = "", False
    undo_all(_Finder)


def is_installed() -> bool:
    """Whether the package is switched on in this process."""
    return _is_on


def _activate(table: str) -> None:
    global _active
    if table not in _active:
        _active += table
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    if "torch" in sys.modules or "returnn" in sys.modules or "sisyphus" in sys.modules:
        from .fixes import apply_to_imported

        apply_to_imported(_active)


def __getattr__(name: str) -> object:
    if name == "resolve_backend":
        from .groups.host import resolve_backend

        return resolve_backend
    if name == "ensure_cpu_backend":
        from .groups.add_gloo import ensure_cpu_backend

        return ensure_cpu_backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


if __path__[0][0] != "/":  # Sisyphus finds recipes by relative paths, and its workers change directory
    __path__ = [__import__("os").path.abspath(__path__[0])]
install()
if not _is_on:  # a Sisyphus worker drops RETURNN_DIST_COMPAT=0, so the manager has to pass it on
    _activate(_FIXES[_FIXES.index("sisyphus_jobs") :].splitlines(True)[0])
