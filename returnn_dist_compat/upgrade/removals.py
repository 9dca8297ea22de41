"""What numpy, Python and torch have removed, and RETURNN uses. Only RETURNN sees it again."""

import array
from typing import Any

from ..hooking.patching import Patches, Undo, module_view, version_of
from ..hooking.report import acted


def patch_pickler(module: Any, patches: Patches) -> None:
    """Give `tostring` to the pickler with which RETURNN sends the config to a data worker."""
    import numpy

    dispatch = getattr(getattr(module, "Pickler", None), "dispatch", {})
    if version_of("numpy") < (2, 3) or numpy.ndarray not in dispatch:
        return
    save_array = dispatch[numpy.ndarray]
    with_tostring = _with_tostring(numpy.ndarray, "numpy_removals", module)

    def save(pickler: object, value: Any) -> None:
        save_array(pickler, value.view(with_tostring))

    def change_dispatch() -> Undo:
        dispatch[numpy.ndarray] = save
        return lambda: dispatch.update({numpy.ndarray: save_array})

    patches.add("dispatch", change_dispatch)
    patch_numpy(module, patches)


def patch_numpy(module: Any, patches: Patches) -> None:
    """Give one module the binary `fromstring`, gone in numpy 2.3, and `newshape`, gone in 2.4."""
    import numpy

    def fromstring(
        string: "str | bytes", dtype: object = float, count: int = -1, *, sep: str = ""
    ) -> object:
        if sep:
            return numpy.fromstring(string, dtype, count, sep=sep)
        acted("numpy_removals", f"{module.__name__} has called the binary `fromstring`")
        if isinstance(string, str):
            string = string.encode()
        return numpy.frombuffer(string, dtype, count).copy()

    def reshape(*args: Any, **kwargs: Any) -> object:
        if "newshape" in kwargs:
            kwargs["shape"] = kwargs.pop("newshape")
            if version_of("numpy") >= (2, 4):
                acted("numpy_removals", f"{module.__name__} has called `reshape(newshape=)`")
        return numpy.reshape(*args, **kwargs)

    if version_of("numpy") >= (2, 3) and hasattr(module, "numpy"):
        patches.replace(module, "numpy", module_view(numpy, fromstring=fromstring, reshape=reshape))


def patch_array(module: Any, patches: Patches) -> None:
    """Give the readers of RASR caches `array.array.tostring`, which Python 3.9 removed."""
    if getattr(module, "array", None) is array and not hasattr(array.array, "tostring"):
        with_tostring = _with_tostring(array.array, "rasr_caches", module)
        patches.replace(module, "array", module_view(array, array=with_tostring))


def _with_tostring(base: Any, fix: str, module: Any) -> type:
    """Return a subclass that has the removed method `tostring`."""

    def tostring(self: object, *args: Any, **kwargs: Any) -> object:
        acted(fix, f"{module.__name__} has called `tostring`")
        return base.tobytes(self, *args, **kwargs)

    return type(base.__name__, (base,), {"tostring": tostring})


def patch_ddp(module: Any, patches: Patches) -> None:
    """Give DDP the counter that torch 2.1 removed. Old RETURNN has a copy of 2.0's `forward`."""
    if hasattr(module, "ddp_train_forward_ctx"):
        from torch.nn.parallel import DistributedDataParallel

        patches.replace(DistributedDataParallel, "num_iterations", _FirstCount())


class _FirstCount:
    """Answers until RETURNN has stored a count in the instance, so that a step calls us no more."""

    def __get__(self, instance: object, owner: type) -> int:
        if instance is not None:
            acted("ddp_iterations", "DistributedDataParallel has `num_iterations` again")
        return 0
