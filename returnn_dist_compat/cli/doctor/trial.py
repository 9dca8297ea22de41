"""In a child of the doctor: start a config on one rank with RETURNN's own code, up to its engine."""

from __future__ import annotations

import contextlib
import importlib
import os
import platform
import site
import sys
from typing import Any, Iterator

from ...cluster import launchers, network, variables
from ...core import data_workers
from ...core.mapping import Fallback
from ...core.patching import Function, intercepting
from . import stored
from .processes import send
from .subject import Subject as Subject


def run(subject: Subject, is_on_at_start_up: bool) -> None:
    send(python=platform.python_version(), start_up_file=_start_up_file() if is_on_at_start_up else None)
    if subject.returnn_root:
        sys.path.insert(0, subject.returnn_root)
    config = None
    if all([_import_torch(), _import_returnn()]):
        with _reporting_errors():
            config = _load(subject) if subject.config else None
        if config is not None:
            with _reporting_errors():
                _start(config)
        send(files=stored.open_files(config, subject.checkpoints))
        if config is not None and config.typed_value("torch_distributed") is not None and subject.ranks > 1:
            send(silent_faults=stored.silent_faults(config, subject.ranks))
    send(is_complete=True)


def _start_up_file() -> str:
    name = "returnn_dist_compat.start" if sys.version_info >= (3, 15) else "returnn_dist_compat.pth"
    files = [os.path.join(folder, name) for folder in [*site.getsitepackages(), site.getusersitepackages()]]
    return next(filter(os.path.isfile, files), "sitecustomize or another start-up file")


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # RETURNN's loader prints what a config raised, and exits.
        cause = error.__context__ if isinstance(error, SystemExit) and error.__context__ else error
        send(error=f"{type(cause).__name__}: {cause}")


def _import_torch() -> bool:
    try:
        import torch
        import torch.distributed as dist
    except Exception as error:
        send(torch_error=f"cannot be imported: {error}.")
        return False
    if not dist.is_available() or torch.__version__.startswith("1."):
        send(torch_error=f"{torch.__version__} is too old, or lacks torch.distributed.")
        return False
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    backends = [name for name in ("gloo", "nccl", "mpi", "ucc") if getattr(dist, f"is_{name}_available", bool)()]
    send(torch=f"{torch.__version__}; GPUs: {gpus}; backends: {', '.join(backends)}", gpus=gpus)
    return True


def _import_returnn() -> bool:
    try:
        module = importlib.import_module("returnn")
        importlib.import_module("returnn.config")
    except Exception as error:
        send(returnn_error=f"cannot be imported: {error}.")
        return False
    send(returnn=f"{getattr(module, '__version__', '?')} at {module.__path__[0]}")
    return True


def _load(subject: Subject) -> Any:
    from returnn.config import Config, set_global_config

    place = launchers.place_among_several(os.environ)
    gpu = variables.gpu_index(place) if place else 0  # this rank's own, so that no two open the same
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(network.free_local_port()))
    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK=str(gpu), LOCAL_WORLD_SIZE="1")
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "0"

    before, had_us, config = dict(os.environ), "returnn_dist_compat" in sys.modules, Config()
    set_global_config(config)
    if subject.arguments:  # RETURNN reads these before the file, and again after it
        config.parse_cmd_args(list(subject.arguments))
    config.load_file(subject.config)
    if subject.arguments:
        config.parse_cmd_args(list(subject.arguments))
    options = config.typed_value("torch_distributed")
    send(
        is_loaded=True,
        imports_us="returnn_dist_compat" in sys.modules and not had_us,
        environment={name: value for name, value in os.environ.items() if before.get(name) != value},
        device=os.environ.get("PT_DEVICE") or config.value("device", None),
        engine=config.value("backend", None),
        options=None if options is None else repr(options),
    )
    return config


def _start(config: Any) -> None:
    import returnn.util.basic as util
    from returnn.log import log

    log.initialize(verbosity=[0])
    if hasattr(util, "BehaviorVersion"):
        util.BehaviorVersion.set(config.int("behavior_version", None))
    engines = getattr(util, "BackendEngine", None)  # MiniReturnn has only torch, and no distributed training
    if engines and config.typed_value("torch_distributed") is not None:
        _start_group(config)
    if engines:
        engines.select_engine(config=config)
    if not engines or engines.is_torch_selected():
        importlib.import_module("returnn.torch.engine").Engine(config=config)


def _start_group(config: Any) -> None:
    import torch
    import torch.distributed as dist
    from returnn.torch.distributed import DistributedContext, get_ctx

    from ...groups import start
    from ...groups.host import resolve_backend

    def watch_torch(init: Function, backend: object = None, *args: Any, **kwargs: Any) -> None:
        send(calls_init=True, backend=backend if isinstance(backend, (str, type(None))) else repr(backend))
        init(backend, *args, **kwargs)

    def watch_our_fix(steer: Function, init: Function, requested: object, *args: Any, **kwargs: Any) -> None:
        choice = resolve_backend(requested, device=kwargs["device"])
        send(choice=f"{choice.backend!r}: {choice.reason}", is_fallback=isinstance(choice, Fallback))
        steer(init, requested, *args, **kwargs)

    with intercepting(dist, "init_process_group", watch_torch):
        with intercepting(start, "start_for_returnn", watch_our_fix):
            get_ctx(config)
    dist.all_reduce(torch.ones(1))
    if data_workers.RETURNNS_OWN in os.environ:
        DistributedContext(config.typed_value("torch_distributed"))  # as a data worker does
