"""The doctor's checks.

Each reads the evidence and none reads another, so a check that crashes is one finding.
"""

from __future__ import annotations

import functools
import io
import os
import textwrap
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from ... import __version__, is_installed
from ...backend.mapping import InvalidSetting, check_engine
from ...cluster import launchers, network
from ...hooking import settings
from ...rescue import setups
from ...rescue.advice import WAYS_IN
from ...rescue.logs import read_log
from . import cuda, processes
from .reports import Report
from .target import Target

_AS_IT_SAYS = "Mend what the message names."


class Finding(NamedTuple):
    """One line of the doctor's answer."""

    check: str
    status: str  # "ok", "warn" or "fail"
    text: str
    fix: str | None = None


class Evidence:
    """What the children have found. A trial runs when first needed, so no two hold a GPU."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.has_failed = False  # for the other ranks to hear of

    @functools.cached_property
    def hooked(self) -> Report:
        """The start with the fixes."""
        return processes.run_trial(self.target, with_us=True)

    @functools.cached_property
    def stock(self) -> Report:
        """The start without them, if there is anything to start."""
        if self.has_software and (self.target.config or self.hooked.files):
            return processes.run_trial(self.target, with_us=False)
        return Report()

    @property
    def has_software(self) -> bool:
        """Whether torch and RETURNN can be imported."""
        return bool(self.hooked.torch and self.hooked.returnn)

    @functools.cached_property
    def installed_release(self) -> str | None:
        """The release that the job's Python switches on by itself."""
        return processes.installed_release(self.target)

    @property
    def is_switched_off(self) -> bool:
        """Whether the fixes are off, for the doctor or for the job."""
        return not is_installed() or settings.is_off(self.target.environment)

    @property
    def job_has_the_fixes(self) -> bool:
        """Whether any of the ways in reaches the job."""
        if self.is_switched_off:
            return False
        return bool(self.installed_release or self.stock.imports_us or self.target.entry)

    @property
    def needs_a_group(self) -> bool:
        """Whether the job is distributed, or we cannot tell that it is not."""
        if self.hooked.options is not None:
            return True
        return not self.hooked.is_loaded and not self.target.checkpoints


def run_all(target: Target) -> tuple[list[Finding], list[str]]:
    """Return the findings, and what was not tried."""
    evidence = Evidence(target)
    findings: list[Finding] = []
    checks: dict[str, Callable[[Evidence], Iterator[Finding]]] = {
        "python": _software,
        "gpu": _gpus,
        "hook": _hook,
        "address": _address,
        "config": _config,
        "hooked": _start,
        "files": _files,
        "silent": _silent_faults,
        "collective": _collectives,
    }
    for name, check in checks.items():
        try:
            findings += check(evidence)  # which keeps what it has found before a crash
        except Exception as error:
            text = f"this check has crashed: {type(error).__name__}: {error}"
            findings.append(Finding(name, "fail", text, "The other findings still hold."))
        evidence.has_failed = any(finding.status == "fail" for finding in findings)
    untried = {
        "a config": not target.config,
        "reading the data": True,
        "building and running the model": True,
        "a GPU": not evidence.hooked.gpus or evidence.hooked.device == "cpu",
        "the job's launcher and other hosts": evidence.needs_a_group and not _is_a_rank(),
        "the files of the job's work/ that are too large to copy": not target.is_whole,
    }
    return findings, [what for what, applies in untried.items() if applies]


def _fail_if(stops_the_job: bool) -> str:
    """Return the status of a fault."""
    return "fail" if stops_the_job else "warn"


def _is_a_rank() -> bool:
    """Say whether a launcher has started the doctor on several ranks."""
    return launchers.one_of_several(os.environ) is not None


def _software(evidence: Evidence) -> Iterator[Finding]:
    """Report on the job's Python, torch and RETURNN."""
    report = evidence.hooked
    if not report.python:
        fix = "The job needs a working Python 3.8 or later."
        yield Finding("python", "fail", _short(report.error), fix)
        return
    yield Finding("python", "ok", f"{report.python} at {evidence.target.python}")
    yield _torch(report)
    if report.returnn:
        yield Finding("RETURNN", "ok", report.returnn)
    elif report.returnn_error or report.torch:
        yield _missing_returnn(evidence.target, report)


def _torch(report: Report) -> Finding:
    if not report.torch:
        text = _short(report.torch_error or report.error)
        return Finding("torch", "fail", text, "Install torch 2 for this Python.")
    if report.torch_error:
        return Finding("torch", "fail", _short(report.torch_error), _advice(report.torch_error))
    return Finding("torch", "ok", report.torch)


def _missing_returnn(target: Target, report: Report) -> Finding:
    """Say why RETURNN cannot be imported, and what would mend that."""
    text = _short(report.returnn_error or report.error)
    if target.job:
        fix = "Check the job's returnn_root."
    else:
        fix = (
            "Run this in your RETURNN checkout, put that on PYTHONPATH, or "
            "`pip install returnn dm-tree h5py psutil`."
        )
    if "'returnn'" not in text:  # it is there, and lacks something else
        fix = _advice(report.returnn_error, fix)
    if settings.is_for_all() and not target.config and not target.job:  # for another program
        return Finding("RETURNN", "warn", text, fix)
    return Finding("RETURNN", "fail", text, fix)


def _gpus(evidence: Evidence) -> Iterator[Finding]:
    """Compare the driver and each kind of GPU with this build of torch."""
    report = evidence.hooked
    if not report.cuda:
        return
    status = _fail_if(report.device != "cpu")
    if report.driver_cuda and not cuda.driver_serves(report.driver_cuda, report.cuda):
        text = f"the driver serves CUDA {report.driver_cuda}, and this torch needs {report.cuda}."
        yield Finding("gpu", status, text, "Update the driver, or install a torch for its CUDA.")
    built_for = " ".join(report.architectures)
    for name, major, minor in dict.fromkeys((it[0], it[1], it[2]) for it in report.cards):
        card = f"{name} (compute capability {major}.{minor})"
        if not report.architectures or cuda.has_kernels(report.architectures, major, minor):
            yield Finding("gpu", "ok", card)
            continue
        text = f"this torch has no kernels for {card}. It was built for {built_for}."
        fix = "Use another GPU, or an earlier torch. The manual's page on compatibility says which."
        yield Finding("gpu", status, text, fix)


def _hook(evidence: Evidence) -> Iterator[Finding]:
    """Report by which way in the package reaches the job, if by any."""
    target = evidence.target
    if evidence.is_switched_off:
        if target.job:
            fix = "Unset that variable, and leave `job.returnn_dist_compat` out."
        else:
            fix = "Unset that variable."
        yield Finding("hook", "warn", f"is switched off by {settings.MODE}.", fix)
    elif target.package and evidence.hooked.returnn:
        yield _entry(evidence)
    elif release := evidence.installed_release:
        yield Finding("hook", "ok", f"{release} is installed for this Python, and on at start-up")
    elif evidence.stock.imports_us:
        text = f"{__version__} is not on at start-up, but the config imports it"
        yield Finding("hook", "ok", text)
    elif not target.job:
        yield Finding("hook", _status_without_us(evidence), "is not on at start-up.", WAYS_IN)
    elif setups.import_for(Path(target.job)) is setups.Import.NOT_SEEN:
        status = _status_without_us(evidence)
        yield Finding("hook", status, "is not on for this job.", _steps_left(target))
    else:
        text = "the setup imports the package, so the manager hooks this job when it submits it."
        yield Finding("hook", "warn", text, _steps_left(target))


def _entry(evidence: Evidence) -> Finding:
    """Judge a job that the manager has hooked, by what its entry really does."""
    target = evidence.target
    fix = "Restart the manager with this release. It renews the job's files when it submits it."
    if target.entry is None:
        return Finding("hook", "warn", f"the job was saved by release {target.release}.", fix)
    release, output = processes.release_behind_the_entry(target)
    if release is None:
        return Finding("hook", "fail", f"the job's entry fails: {output}", fix)
    if not release:
        text = f"the job would run as on stock: {output}"
        return Finding("hook", _status_without_us(evidence), text, fix)
    return Finding("hook", "ok", f"the job starts through {target.package}")


def _status_without_us(evidence: Evidence) -> str:
    """Return "fail" if the job needs a fix to start, and else "warn"."""
    if evidence.stock.error and not evidence.hooked.error:
        return "fail"
    return _fail_if(any(evidence.stock.files.get(path) for path in evidence.hooked.files))


def _steps_left(target: Target) -> str:
    """Say what the user still has to do before the job runs with the fixes."""
    steps = ["restart the manager"]
    if target.has_stopped:
        steps.insert(0, "run `returnn-dist-compat resume`")
    return f"Next: {setups.steps_for(Path(str(target.job)), *steps)}."


def _address(evidence: Evidence) -> Iterator[Finding]:
    """Report where gloo would listen, and whether other hosts could reach it there."""
    if not evidence.needs_a_group:
        return
    # The config may name an interface.
    binding = network.gloo_binding({**os.environ, **evidence.hooked.environment})
    address = binding.address or "an address that cannot be looked up"
    text = f"gloo takes {address}, as {binding.origin}"
    if binding.error:
        fix = "Name one of these, or unset the variable."
        yield Finding("address", "fail", f"{binding.error}.", fix)
    elif binding.address and network.is_loopback(binding.address):
        if binding.is_accidental_loopback:
            remedy = "the hook picks an interface, unless you set"
        else:
            remedy = "change"
        fix = f"None on one host. On several, {remedy} {network.IFNAME}."
        yield Finding("address", "warn", f"{text}. Other hosts cannot reach that.", fix)
    else:
        yield Finding("address", "ok", text)


def _config(evidence: Evidence) -> Iterator[Finding]:
    """Report whether the config loads, and what it asks for."""
    target = evidence.target
    report = evidence.hooked
    if target.problem:
        fix = "Give the path of a RETURNN config, or of a job's folder."
        yield Finding("config", "fail", target.problem, fix)
    elif target.job and not (target.config or target.checkpoints):
        fix = "Try again once it has written that."
        yield Finding("config", "warn", "the job has no output/returnn.config.", fix)
    elif target.config and evidence.has_software and not report.is_loaded:
        text = f"RETURNN cannot load {target.config}: {_short(report.error)}"
        fix = _advice(report.error, "Mend the config, or install what it imports.")
        yield Finding("config", "fail", text, fix)
    elif report.is_loaded:
        yield _loaded_config(report)


def _loaded_config(report: Report) -> Finding:
    try:
        check_engine(report.engine)
    except InvalidSetting as error:
        return Finding("config", "fail", error.problem, error.advice)
    if report.options:
        asks = f"torch_distributed = {report.options}"
    else:
        asks = "no distributed training"
    device = report.device or "that RETURNN picks"
    return Finding("config", "ok", f"asks for {asks}, on the device {device}")


def _start(evidence: Evidence) -> Iterator[Finding]:
    """Report how RETURNN starts on stock and with the fixes."""
    hooked = evidence.hooked
    stock = evidence.stock
    if not hooked.is_loaded:
        return
    given = "RETURNN "
    if stock.calls_init:
        given += f"gives torch the backend {stock.backend!r}, and "
    if stock.error:
        yield Finding("stock", "warn", f"{given}fails: {_short(stock.error)}", "See the next line.")
    else:
        yield Finding("stock", "ok", f"{given}starts")
    text = "RETURNN starts"
    if hooked.choice:
        text += f" with {hooked.choice}"
    if hooked.error:
        text = f"RETURNN fails: {_short(hooked.error)}"
        yield Finding("hooked", "fail", text, _advice(hooked.error))
    elif hooked.is_fallback:
        fix = "To train with NCCL, use a host with GPUs and a CUDA build of torch."
        yield Finding("hooked", "warn", text, fix)
    elif not evidence.is_switched_off:
        yield Finding("hooked", "ok", text)
    if hooked.pickling_error:
        fix = (
            'Set `torch_dataloader_opts = {"num_workers": 0}`, which in `post_config` '
            "keeps the hash."
        )
        text = f"a data worker cannot get the config: {_short(hooked.pickling_error)}"
        yield Finding("workers", "fail", text, fix)


def _files(evidence: Evidence) -> Iterator[Finding]:
    """Report which checkpoints and rate files load, on stock and with the fixes."""
    hooked = evidence.hooked.files
    stock = evidence.stock.files
    for path, error in hooked.items():
        if error:
            yield _bad_file(path, error)
    refused = [path for path, error in hooked.items() if not error and stock.get(path)]
    fine = [path for path, error in hooked.items() if not error and not stock.get(path)]
    if refused:
        text = f"stock refuses {', '.join(refused)}; with the package, that loads"
        yield Finding("files", "ok", text)
    if fine:
        yield Finding("files", "ok", f"{', '.join(fine)} can be loaded")


def _bad_file(path: str, error: str) -> Finding:
    text = _short(error)
    if path not in text:
        text = f"{path}: {text}"
    if "FileNotFoundError" in text:
        fix = (
            "Restore the file. A training can also go on from an earlier epoch that has both "
            "of its files."
        )
    else:
        fix = _AS_IT_SAYS
    return Finding("files", "fail", text, _advice(error, fix))


def _silent_faults(evidence: Evidence) -> Iterator[Finding]:
    for text, way_out in evidence.hooked.silent_faults:
        yield Finding("silent", "warn", text, way_out)


def _collectives(evidence: Evidence) -> Iterator[Finding]:
    """Sum a tensor over real ranks, and report the result."""
    hooked = evidence.hooked
    if not hooked.torch or not (evidence.needs_a_group or _is_a_rank()):
        return
    # After a failure, try the default: under a launcher, the other ranks are waiting for this one.
    requested = None if hooked.error else evidence.stock.backend
    run = functools.partial(
        processes.run_collective, evidence.target, hooked.environment, failed=evidence.has_failed
    )
    if _is_a_rank():
        reports = [run(None, requested=requested, device=hooked.device)]
    elif hooked.gpus == 1 and hooked.device != "cpu":  # NCCL takes one rank for each GPU
        reports = [
            run(2, requested=None, device="cpu"),
            run(1, requested=requested, device=hooked.device),
        ]
    else:
        reports = [run(2, requested=requested, device=hooked.device)]
    for report in reports:
        if report.failed_ranks and not evidence.has_failed:
            text = f"{report.failed_ranks} other ranks found a fault."
            yield Finding("ranks", "fail", text, "Read what they printed.")
        if report.error:
            status = _fail_if(evidence.needs_a_group)
            yield Finding("collective", status, _short(report.error), _advice(report.error))
        else:
            yield Finding("collective", "ok", str(report.summed))
        if report.chose_an_interface and not evidence.job_has_the_fixes:
            yield Finding("address", "fail", "needs the hook to reach the other hosts.", WAYS_IN)


def _advice(error: str | None, otherwise: str = _AS_IT_SAYS) -> str:
    """Return the way out for a child's error, from the table of known errors."""
    cause = read_log(io.BytesIO(str(error).encode(errors="replace"))).cause
    if cause is None or cause.error is None:
        return otherwise
    if cause.error.advice:
        return cause.error.advice
    return f"See that the package is on, with its fix `{cause.error.fix}`."


def _short(error: str | None) -> str:
    """Return the text of a child's error, without its frames."""
    return textwrap.shorten(str(error).rpartition("\f")[2], 700)
