"""Start a config on one rank with RETURNN's own code, up to its engine, and write down how far it got.

    python trial.py REPORT [CONFIG]

The doctor runs this as a script in a new process, with and without the hook, since a config is code that may
print, exit or change the environment. It must not import the package before it has seen whether anything else does.
"""

from __future__ import annotations

import importlib
import json
import multiprocessing
import os
import socket
import sys
from typing import Any


def _hook_is_on() -> bool:
    return "returnn_dist_compat" in sys.modules and bool(sys.modules["returnn_dist_compat"].is_installed())


def _start(path: str, report: dict[str, Any]) -> None:
    import torch
    import torch.distributed as dist
    from returnn.config import Config, set_global_config
    from returnn.log import log
    from returnn.util.basic import BackendEngine

    report["stage"] = "config"
    before, config = dict(os.environ), Config()
    set_global_config(config)
    config.load_file(path)
    options = config.typed_value("torch_distributed")
    report.update(
        on_by_config=_hook_is_on(),
        environment={name: value for name, value in os.environ.items() if before.get(name) != value},
        device=os.environ.get("PT_DEVICE") or config.value("device", None),
        engine=config.value("backend", None),
        options=None if options is None else repr(options),
    )
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    importlib.import_module("returnn_dist_compat")  # which does nothing in the stock trial

    with socket.create_server(("127.0.0.1", 0)) as free:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(free.getsockname()[1]))
    os.environ.update(RANK="0", WORLD_SIZE="1", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1", TORCHELASTIC_USE_AGENT_STORE="0")
    init = dist.init_process_group

    def watch(backend: object = None, *args: Any, **kwargs: Any) -> None:
        report["backend"] = backend if isinstance(backend, (str, type(None))) else repr(backend)
        init(backend, *args, **kwargs)

    dist.init_process_group = watch
    report["stage"] = "start"
    log.initialize(verbosity=[0])
    if options is not None:
        from returnn.torch.distributed import DistributedContext, get_ctx

        get_ctx(config)
        dist.all_reduce(torch.ones(1))
        if "_RETURNN_TORCH_DISTRIBUTED_INIT_INFO" in os.environ:
            DistributedContext(options)  # as a data worker does
    BackendEngine.select_engine(config=config)
    if BackendEngine.is_torch_selected():
        from returnn.torch.engine import Engine

        report["stage"] = "engine"
        Engine(config=config)


def main(report_file: str, config: str | None = None) -> None:
    sys.path[0] = os.getcwd()
    report: dict[str, Any] = {"on_at_start_up": _hook_is_on(), "stage": "import"}
    try:
        if config:
            _start(config, report)
    except BaseException as error:
        # RETURNN's loader prints what a config raised, and exits.
        cause = error.__context__ if isinstance(error, SystemExit) and error.__context__ else error
        report["error"] = f"{type(cause).__name__}: {cause}"
    with open(report_file, "w", encoding="ascii") as file:
        json.dump(report, file)
    for child in multiprocessing.active_children():  # such as the engine's manager, which would wait for ever
        child.kill()
        child.join()
    os._exit(0)  # without waiting for what the config or the group has started


if __name__ == "__main__":
    main(*sys.argv[1:])
