"""Run old distributed RETURNN experiments on any torch 2. Importing this package switches it on."""

# Every interpreter start runs this file, so it imports only what `site` has loaded already, and it quotes its
# annotations: `typing` alone would double the cost of a start. It is also imported under other names, such as
# `recipe.returnn_dist_compat`, so the whole package uses relative imports.
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any

    from .cpu_backend import ensure_cpu_backend
    from .host import resolve_backend

__version__ = "0.1.0"
__all__ = ["ensure_cpu_backend", "install", "is_installed", "resolve_backend", "uninstall"]

# Once the module on the left is imported, it is handed to the function on the right, from `patches`.
_HOOKS = {
    "returnn.torch.distributed": "returnn_init.patch_context",
    "returnn.util.basic": "returnn_init.patch_engine_choice",
    "returnn.torch.engine": "returnn_resume.patch_engine",
    "sisyphus.graph": "sisyphus.patch_jobs",
    "sisyphus.manager": "sisyphus.patch_manager",
}
_HOOKS_EVERYWHERE = {
    "torch": "everywhere.patch_torch",
    "lightning.fabric.utilities.distributed": "everywhere.patch_lightning",
    "lightning_fabric.utilities.distributed": "everywhere.patch_lightning",
}
_active: "dict[str, str]" = {}


class _Finder:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name not in _active:
            return None
        from ._imports import find_and_hook

        return find_and_hook(_Finder, name, path, target)


def install(everywhere: bool = False) -> None:
    """Switch the hooks on, unless `RETURNN_DIST_COMPAT=0`. With `everywhere`, hook every torch program."""
    import os  # as a global, the finder would keep it alive into the shutdown, which adds 1% to every start

    mode = "on"
    if "RETURNN_DIST_COMPAT" in os.environ:
        from ._settings import switch

        mode = switch("RETURNN_DIST_COMPAT", "all")
    if mode == "off":
        return
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    for name, hook in ({**_HOOKS_EVERYWHERE, **_HOOKS} if everywhere or mode == "all" else _HOOKS).items():
        if name not in _active:
            _active[name] = hook
            if name in sys.modules:
                from ._imports import run_hook

                run_hook(name)


def uninstall() -> None:
    """Undo every patch. Process groups that exist keep their backends."""
    from ._patching import undo_all

    _active.clear()
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)
    undo_all()


def is_installed() -> bool:
    """Whether the hooks are on in this process."""
    return bool(_active)


def __getattr__(name: str) -> "Any":
    if name == "resolve_backend":
        from .host import resolve_backend

        return resolve_backend
    if name == "ensure_cpu_backend":
        from .cpu_backend import ensure_cpu_backend

        return ensure_cpu_backend
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


# Sisyphus finds recipes by relative paths, and its workers change directory.
__path__ = [__import__("os").path.abspath(__path__[0])]
install()
