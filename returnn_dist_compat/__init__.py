"""Gives RETURNN's process group "cpu:gloo,cuda:nccl" at run time, so no config or hash changes.

Importing this package switches it on. backend/constructor.py does the above, and sisyphus/ takes
it to the jobs of a setup. hooking/registry.py lists these and all other fixes.
"""

# Every interpreter start runs this file, so it is only a gate. It imports nothing that `site` has
# not loaded, and it quotes its annotations: `typing` alone would double the cost of a start. Its
# private functions have comments, since a docstring would be loaded too. The package is also
# imported under other names, such as `recipe.returnn_dist_compat`, so all of its imports are
# relative.
import sys

if False:  # for type checkers; the compiler drops it
    from typing import Any

    from .any_program.groups import ensure_cpu_backend
    from .backend.host import resolve_backend

    _Finder: Any

__version__ = "0.5.0"
__all__ = ["ensure_cpu_backend", "install", "is_installed", "resolve_backend", "uninstall"]


def _find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
    # Pass an import on to the fixes, once a module that they wait for has been asked for.
    if not _Finder.record:
        try:
            if not _opens_the_gate(name):
                return None
            _open_the_gate()
        except ImportError as error:  # the package was removed after this process began
            _Finder.is_on = False
            print(f"returnn_dist_compat: warning: the fixes are off: {error}", file=sys.stderr)
            return None
    return _Finder.record.find_spec(_Finder, name, path, target)


# The function serves as its own finder: it can be hashed, and costs a start less than a class.
if "_Finder" not in globals():  # a reload keeps the finder, and with it the state
    _Finder = _find_spec
    _Finder.find_spec = _find_spec
    _Finder.is_on = False
    _Finder.record = None  # hooking.record, once the gate has opened


def install(everywhere: bool = False) -> None:
    """Switch the fixes on, unless `RETURNN_DIST_COMPAT=0`; `everywhere`, for any torch program."""
    import os  # as a global it would live on into the shutdown, which adds 1% to every start

    if "RETURNN_DIST_COMPAT" in os.environ:
        from .hooking import settings

        if settings.is_off():
            return
        everywhere = everywhere or settings.is_for_all()
    _Finder.is_on = True
    _watch_imports(everywhere)


def uninstall() -> None:
    """Undo every patch. Process groups that exist keep their backends."""
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)
    from .hooking import record

    _Finder.is_on = False
    _Finder.record = None
    record.reset()


def is_installed() -> bool:
    """Say whether the package is switched on in this process."""
    return bool(_Finder.is_on)


def _watch_imports(everywhere: bool = False) -> None:
    # Put our finder in place, and open the gate now if a module has come before us.
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    is_wanted = everywhere or _Finder.record
    for module in ("returnn", "sisyphus", "torch"):
        if module in sys.modules and _opens_the_gate(module):
            is_wanted = True
    if is_wanted:
        _open_the_gate(everywhere)


def _opens_the_gate(module: str) -> bool:
    # Say whether importing this module is a reason to load the fixes.
    if module == "torch" and _Finder.is_on:  # some of RETURNN's tools import nothing of RETURNN
        from ._tools import is_running

        return is_running()
    return module == "sisyphus" or (module == "returnn" and _Finder.is_on)


def _open_the_gate(everywhere: bool = False) -> None:
    # Load the registry of fixes, and switch on those that apply to this process.
    import os

    __path__[0] = os.path.realpath(__path__[0])  # a link to the package may go while a job runs
    from .hooking import record

    _Finder.record = record
    record.switch_on(_Finder.is_on, everywhere)


def __getattr__(name: str) -> object:
    if name == "resolve_backend":
        from .backend.host import resolve_backend

        return resolve_backend
    if name == "ensure_cpu_backend":
        from .any_program.groups import ensure_cpu_backend

        return ensure_cpu_backend
    raise AttributeError(name)


if __path__[0][0] != "/":  # Sisyphus finds recipes by relative paths, and workers change directory
    __path__ = [__import__("os").path.abspath(__path__[0])]
install()
if not _Finder.is_on:  # hashes are kept all the same, and a manager passes the 0 on to its jobs
    _watch_imports()
