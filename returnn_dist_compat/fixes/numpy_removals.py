"""What numpy 2.0 to 2.4 removed and RETURNN uses. Only those modules of RETURNN see it again; numpy is not touched."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches, Undo, module_view
from ..core.versions import numpy_version


def _patch_pickler(module: ModuleType, patches: Patches) -> None:
    """RETURNN sends the config to each data worker with a pickler of its own."""
    import numpy

    dispatch = getattr(getattr(module, "Pickler", None), "dispatch", {})
    if numpy_version() < (2, 3) or numpy.ndarray not in dispatch:
        return
    save_array = dispatch[numpy.ndarray]
    with_tostring = type("ndarray", (numpy.ndarray,), {"tostring": numpy.ndarray.tobytes})

    def change_dispatch() -> Undo:
        dispatch[numpy.ndarray] = lambda pickler, array: save_array(pickler, array.view(with_tostring))
        return lambda: dispatch.update({numpy.ndarray: save_array})

    patches.add("dispatch", change_dispatch)
    _patch_fromstring(module, patches)


def _patch_fromstring(module: ModuleType, patches: Patches) -> None:
    if numpy_version() >= (2, 3) and hasattr(module, "numpy"):
        patches.replace(module, "numpy", module_view(module.numpy, fromstring=_fromstring))


def _fromstring(string: str | bytes, dtype: object = float, count: int = -1, *, sep: str = "") -> object:
    import numpy

    if sep:
        return numpy.fromstring(string, dtype, count, sep=sep)  # type: ignore[unused-ignore]
    return numpy.frombuffer(string.encode() if isinstance(string, str) else string, dtype, count).copy()


def _patch_reshape(module: ModuleType, patches: Patches) -> None:
    if numpy_version() >= (2, 4) and hasattr(module, "numpy"):
        patches.replace(module, "numpy", module_view(module.numpy, reshape=_with_newshape(module.numpy.reshape)))


def _with_newshape(reshape: Function) -> Function:
    def call(*args: Any, **kwargs: Any) -> object:
        if "newshape" in kwargs:
            kwargs["shape"] = kwargs.pop("newshape")
        return reshape(*args, **kwargs)

    return call


FIX = Fix(
    summary="Gives RETURNN's pickler and datasets `tostring`, binary `fromstring` and `reshape(newshape=)` again.",
    needed_by="any RETURNN and MiniReturnn on numpy 2.3 or later",
    patches={
        "returnn.util.task_system": _patch_pickler,
        "returnn.datasets.generating": _patch_fromstring,
        "returnn.datasets.util.feature_extraction": _patch_reshape,
    },
    cures=(
        KnownError(
            ("'numpy.ndarray' object has no attribute 'tostring'", "The binary mode of fromstring is removed"),
            "numpy 2.3 removed tostring and binary fromstring",
        ),
        KnownError(("unexpected keyword argument 'newshape'",), "numpy 2.4 removed reshape's newshape"),
    ),
)
