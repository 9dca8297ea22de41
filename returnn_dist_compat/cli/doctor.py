"""`doctor`: will a job start here, and if not, why?"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import platform
import site
import sys
import textwrap
from pathlib import Path
from typing import Any, Iterator, NamedTuple

from .. import __version__, is_installed, network
from ..backend import Fallback, check_engine
from ..host import resolve_backend
from . import collective, processes


class Finding(NamedTuple):
    check: str
    status: str  # "ok", "warn" or "fail"
    text: str
    fix: str | None = None


def run(config: str | None, as_json: bool) -> int:
    findings: list[Finding] = []
    with _stdout_to_stderr():  # torch and gloo print there
        _examine(config, findings)
    failed = [finding for finding in findings if finding.status == "fail"]
    if _under_launcher() and os.environ["RANK"] != "0":
        for finding in failed:
            print(f"rank {os.environ['RANK']} on {platform.node()}: {finding.text} {finding.fix}", file=sys.stderr)
    elif as_json:
        print(json.dumps({"ok": not failed, "findings": [finding._asdict() for finding in findings]}, indent=2))
    else:
        for check, status, text, fix in findings:
            for head, body in [(f"{status.upper():5}{check:11}", text), (" " * 11 + "fix: ", fix)]:
                if body:
                    print(textwrap.fill(body, 120, initial_indent=head, subsequent_indent=" " * 16, **_WHOLE_WORDS))
        subject = "The job" if config else "A job"
        print(f"{subject} would not start." if failed else f"{subject} would start.")
    return int(bool(failed))


_WHOLE_WORDS: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}


def _examine(config: str | None, findings: list[Finding]) -> None:
    findings.append(Finding("python", "ok", f"{platform.python_version()} at {sys.executable}"))
    findings += [_torch(), _returnn()]
    has_torch, has_both = findings[1].status == "ok", findings[1].status == findings[2].status == "ok"
    if config is not None and not os.path.isfile(config):
        findings.append(Finding("config", "fail", f"{config!r} is no file.", "Give the path of a RETURNN config."))
        config = None
    hooked, stock = processes.trials(config if has_both else None)
    os.environ.update(hooked.get("environment", {}))  # such as a GLOO_SOCKET_IFNAME that the config sets
    hook, interface = _hook(hooked, needed="error" in stock and "error" not in hooked), os.environ.get(network.IFNAME)
    findings += [hook, _address()]
    if config and has_both:
        findings += _config(config, hooked, stock)
    if has_torch:
        # After a failure, try the default: under torchrun, the other ranks are waiting for this one.
        requested = None if "error" in hooked else stock.get("backend")
        failed = any(finding.status == "fail" for finding in findings)
        findings += _collectives(requested, hooked.get("device"), failed)
    if hook.status != "ok" and os.environ.get(network.IFNAME) != interface:  # we have mended what the job would not
        findings.append(Finding("address", "fail", "needs the hook to reach the other hosts.", hook.fix))


def _torch() -> Finding:
    try:
        import torch
        import torch.distributed as dist
    except Exception as error:
        return Finding("torch", "fail", f"cannot be imported: {error}.", "Run `pip install torch` for this Python.")
    if not dist.is_available() or torch.__version__.startswith("1."):
        return Finding("torch", "fail", f"{torch.__version__} is too old, or lacks torch.distributed.", "Use torch 2.")
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    backends = [name for name in ("gloo", "nccl", "mpi", "ucc") if getattr(dist, f"is_{name}_available", bool)()]
    return Finding("torch", "ok", f"{torch.__version__}; GPUs: {count}; backends: {', '.join(backends)}")


def _returnn() -> Finding:
    try:
        module = importlib.import_module("returnn")
        importlib.import_module("returnn.config")
    except Exception as error:
        fix = "Run `pip install returnn dm-tree h5py psutil`, or put your checkout on PYTHONPATH."
        return Finding("RETURNN", "fail", f"cannot be imported: {error}.", fix)
    return Finding("RETURNN", "ok", f"{getattr(module, '__version__', '?')} at {module.__path__[0]}")


def _hook(trial: dict[str, Any], needed: bool) -> Finding:
    if not is_installed():
        return Finding("hook", "warn", "is switched off by RETURNN_DIST_COMPAT.", "Unset that variable.")
    if trial.get("on_at_start_up"):
        name = "returnn_dist_compat.start" if sys.version_info >= (3, 15) else "returnn_dist_compat.pth"
        files = [Path(folder, name) for folder in [*site.getsitepackages(), site.getusersitepackages()]]
        through = next((str(file) for file in files if file.is_file()), "sitecustomize or another start-up file")
        return Finding("hook", "ok", f"{__version__} is on at start-up, through {through}")
    if trial.get("on_by_config"):
        return Finding("hook", "ok", f"{__version__} is not on at start-up, but the config imports it")
    fix = "Install the package with pip (not --target), start RETURNN by its launch.py, or import it in Sisyphus."
    return Finding("hook", "fail" if needed else "warn", "is not on at start-up.", fix)


def _address() -> Finding:
    binding = network.gloo_binding()
    if binding.error:
        return Finding("address", "fail", f"{binding.error}.", "Name one of these, or unset the variable.")
    text = f"gloo takes {binding.address or 'an address that cannot be looked up'}, as {binding.origin}"
    if binding.is_loopback:
        fix = f"None on one host. On several, the hook picks an interface, unless you set {network.IFNAME}."
        return Finding("address", "warn", f"{text}. Other hosts cannot reach that.", fix)
    return Finding("address", "ok", text)


def _config(path: str, hooked: dict[str, Any], stock: dict[str, Any]) -> Iterator[Finding]:
    if "options" not in hooked:
        fix = "Install what is missing." if hooked.get("stage") == "import" else "Mend the config, or what it imports."
        yield Finding("config", "fail", f"RETURNN cannot load {path}: {_short(hooked['error'])}", fix)
        return
    try:
        check_engine(hooked["engine"])
    except ValueError as error:
        text, _, fix = str(error).partition(". ")
        yield Finding("config", "fail", f"{text}.", fix)
        return
    asks = f"torch_distributed = {hooked['options']}" if hooked["options"] else "no distributed training"
    yield Finding("config", "ok", f"asks for {asks}, on the device {hooked['device'] or 'that RETURNN picks'}")

    given = f"RETURNN gives torch the backend {stock['backend']!r}, and " if "backend" in stock else "RETURNN "
    if "error" in stock:
        yield Finding("stock", "warn", f"{given}fails: {_short(stock['error'])}", "See the next line.")
    else:
        yield Finding("stock", "ok", f"{given}starts")
    if "error" in hooked:
        fix = "Do as the message says."
        if hooked["stage"] == "engine":
            fix = 'Check the config\'s `device`. Only RETURNN from autumn 2026 takes "cpu" with torch_distributed.'
        yield Finding("hooked", "fail", f"RETURNN fails: {_short(hooked['error'])}", fix)
    elif "backend" in stock and is_installed():
        choice = resolve_backend(stock["backend"], device=hooked["device"])
        text = f"RETURNN starts with {choice.backend!r}: {choice.reason}"
        if isinstance(choice, Fallback):
            yield Finding("hooked", "warn", text, "To train with NCCL, use a host with GPUs and a CUDA build of torch.")
        else:
            yield Finding("hooked", "ok", text)


def _collectives(requested: str | None, device: str | None, failed: bool) -> Iterator[Finding]:
    import torch

    if _under_launcher():
        try:
            checked, failures = collective.run(requested, device, failed)
            reports = [{"checked": checked}]
            if failures and not failed:
                yield Finding("ranks", "fail", f"{failures} other ranks found a fault.", "Read what they printed.")
        except Exception as error:
            reports = [{"error": f"{type(error).__name__}: {error}"}]
    elif torch.cuda.is_available() and torch.cuda.device_count() == 1 and device != "cpu":  # NCCL: one rank a GPU
        reports = [processes.local_ranks(2, None, "cpu"), processes.local_ranks(1, requested, device)]
    else:
        reports = [processes.local_ranks(2, requested, device)]
    for report in reports:
        if "error" in report:
            fix = "Do as the message says, or look it up in docs/troubleshooting.md."
            yield Finding("collective", "fail", _short(report["error"]), fix)
        else:
            yield Finding("collective", "ok", report["checked"])


def _under_launcher() -> bool:
    return all(os.environ.get(name) for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))


def _short(error: str) -> str:
    return textwrap.shorten(error, 700)


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
