"""In a child of the doctor: start RETURNN on one rank, with its own code, up to its engine."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import platform
import sys
from typing import Any

from ...backend import data_workers, host
from ...backend.mapping import Fallback
from ...cluster import gpus, launchers
from ...hooking.patching import Function, intercepting
from . import cuda, files
from .reports import reporting_errors, send
from .target import Target


def try_to_start(target: Target) -> None:
    """Report on torch, RETURNN, the config and the files that it loads."""
    send(python=platform.python_version())
    if target.returnn_root:
        sys.path.insert(0, target.returnn_root)
    with reporting_errors("torch_error"):
        _describe_torch()
    with reporting_errors("returnn_error"):
        returnn = __import__("returnn.config")
        send(returnn=f"{getattr(returnn, '__version__', '?')} at {returnn.__path__[0]}")
    if not {"torch.distributed", "returnn.config"} <= set(sys.modules):
        return
    config = None
    engine = None
    if target.config:
        with reporting_errors():
            config = _load(target)
            engine = _start(config)
    send(files=files.open_files(config, target.checkpoints))
    is_distributed = config is not None and config.typed_value("torch_distributed") is not None
    if is_distributed and target.ranks > 1:
        send(silent_faults=files.silent_faults(config, target.ranks))
    if engine and not target.checkpoints:
        with reporting_errors("pickling_error"):
            _pickle_for_a_data_worker(engine, config)


def _describe_torch() -> None:
    """Report torch's version, GPUs and backends, and try it with numpy."""
    import torch
    import torch.distributed as dist

    if not dist.is_available() or torch.__version__.startswith("1."):
        raise ImportError(f"{torch.__version__} is too old, or lacks torch.distributed.")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    backends = []
    for name in ("gloo", "nccl", "mpi", "ucc"):
        if getattr(dist, f"is_{name}_available", bool)():
            backends.append(name)
    send(torch=f"{torch.__version__}; GPUs: {count}; backends: {', '.join(backends)}", gpus=count)
    send(**cuda.facts())
    # torch before 2.3 can be imported with numpy 2, and fails only here.
    if importlib.util.find_spec("numpy"):
        torch.from_numpy(importlib.import_module("numpy").zeros(1))


def _load(target: Target) -> Any:
    """Run the config as the only rank of a world, report what it sets, and return it."""
    from returnn.config import Config, set_global_config

    info = launchers.one_of_several(os.environ)
    gpu = gpus.own_index(info) if info else 0  # so that no two ranks open the same GPU
    # With the port 0, the system picks one as torch listens.
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")
    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK=str(gpu), LOCAL_WORLD_SIZE="1")
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "0"

    before = dict(os.environ)
    had_us = "returnn_dist_compat" in sys.modules
    config = Config()
    set_global_config(config)
    if target.arguments:  # RETURNN reads these before the file, and again after it
        config.parse_cmd_args(list(target.arguments))
    config.load_file(target.config)
    if target.arguments:
        config.parse_cmd_args(list(target.arguments))
    options = config.typed_value("torch_distributed")
    device = os.environ.get("PT_DEVICE") or config.value("device", None)
    changed = {name: value for name, value in os.environ.items() if before.get(name) != value}
    send(
        is_loaded=True,
        imports_us="returnn_dist_compat" in sys.modules and not had_us,
        environment=changed,
        device=device,
        engine=config.value("backend", None),
        options=None if options is None else repr(options),
    )
    return config


def _start(config: Any) -> object:
    """Start the group and the engine as rnn.py does. Return torch's engine, if it is used."""
    import returnn.util.basic as util
    from returnn.log import log

    log.initialize(verbosity=[0])
    if hasattr(util, "BehaviorVersion"):
        util.BehaviorVersion.set(config.int("behavior_version", None))
    # MiniReturnn has only torch, and no distributed training.
    engines = getattr(util, "BackendEngine", None)
    if engines and config.typed_value("torch_distributed") is not None:
        _start_group(config)
    if engines:
        engines.select_engine(config=config)
    if not engines or engines.is_torch_selected():
        return importlib.import_module("returnn.torch.engine").Engine(config=config)
    return None


def _pickle_for_a_data_worker(engine: Any, config: Any) -> None:
    """Pickle what a spawned worker gets: its dataset's options, and from 2024-01-16 the config."""
    from returnn.datasets.generating import Task12AXDataset

    context = None
    with contextlib.suppress(Exception):  # the config's batching may not fit this dataset
        context = engine._create_data_loader(Task12AXDataset(num_seqs=1)).multiprocessing_context
    if context and context.get_start_method() != "fork":
        if config.value("task", "train") == "train":
            names = ["train", "dev"]
        else:
            names = ["forward_data"]
        datasets = [value for value in map(config.typed_value, names) if isinstance(value, dict)]
        pickle.loads(pickle.dumps([getattr(context, "process_pre_init_func", None), datasets]))


def _start_group(config: Any) -> None:
    """Start RETURNN's group, and report the backend that it asks for and the one it gets."""
    import torch
    import torch.distributed as dist
    from returnn.torch.distributed import DistributedContext, get_ctx

    def watch_torch(init: Function, backend: object = None, *args: Any, **kwargs: Any) -> None:
        shown = backend if backend is None or isinstance(backend, str) else repr(backend)
        send(calls_init=True, backend=shown)
        init(backend, *args, **kwargs)

    def watch_our_fix(choose: Function, *args: Any) -> object:
        choice = choose(*args)
        text = f"{choice.backend!r}: {choice.reason}"
        send(choice=text, is_fallback=isinstance(choice, Fallback))
        return choice

    with intercepting(dist, "init_process_group", watch_torch):
        with intercepting(host, "choose_for_config", watch_our_fix):
            get_ctx(config)
    dist.all_reduce(torch.ones(1))
    if data_workers.RETURNNS_OWN in os.environ:
        DistributedContext(config.typed_value("torch_distributed"))  # as a data worker does
