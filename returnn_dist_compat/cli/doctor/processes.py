"""Start the doctor's children, each of which runs child.py, and collect their reports."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import tempfile
import time
from typing import IO, Mapping, Sequence

from ...hooking import settings
from ...sisyphus import trials
from .reports import MARK, Report
from .target import Target

_RELEASE = (
    "(us := sys.modules.get('returnn_dist_compat')) and us.is_installed() and us.__version__ or ''"
)
_LIMIT = 600  # seconds; importing torch from a cold network file system takes minutes


def run_trial(target: Target, with_us: bool) -> Report:
    """Start the job's RETURNN on one rank, with the fixes or without."""
    task = {"target": target._asdict()}
    if with_us:
        return _run(target, "returnn_dist_compat", task, [{}])[0]
    # Under another name, to see whether the config imports the package.
    return _run(target, "_doctors_returnn_dist_compat", task, [{settings.MODE: "0"}])[0]


def installed_release(target: Target) -> str | None:
    """Return the release that a new interpreter switches on by itself, if any."""
    folder = target.working_folder or tempfile.gettempdir()
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        release: str | None = trials.ask([target.python, "-B"], _RELEASE, cwd=folder).value
        return release
    return None


def release_behind_the_entry(target: Target) -> trials.Reply:
    """Ask which release the job's entry switches on. It is empty for none, and None if it fails."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1"}
    command = [target.python, str(target.entry)]
    return trials.ask(command, _RELEASE, cwd=target.working_folder, env=environment)


def run_collective(
    target: Target, environment: Mapping[str, str], local_ranks: int | None, **arguments: object
) -> Report:
    """Sum on that many new ranks, or else as the rank that a launcher has made of the doctor."""
    # The ranks' trials take their own time. Switched off, the doctor still tells what the package
    # would mend.
    environment = {settings.TIMEOUT: "300", **environment, settings.MODE: "1"}
    if local_ranks:
        arguments["local_job"] = os.urandom(8).hex()
        environments = [
            {**environment, "RANK": str(n), "WORLD_SIZE": str(local_ranks)}
            for n in range(local_ranks)
        ]
    else:
        environments = [environment]
    reports = _run(target, "returnn_dist_compat", {"arguments": arguments}, environments)
    return next((report for report in reports if report.error), reports[0])


def _run(
    target: Target, name: str, task: Mapping[str, object], environments: Sequence[Mapping[str, str]]
) -> list[Report]:
    """Start one child for each environment, with the package imported as `name`, and wait."""
    deadline = time.monotonic() + _LIMIT
    with contextlib.ExitStack() as stack:
        children = []
        for environment in environments:
            output = stack.enter_context(tempfile.TemporaryFile("a+b"))
            # On the command line as well, for a wrapper that empties the environment.
            variables = {**target.environment, **environment}
            request = json.dumps({**task, "environment": variables})
            try:
                child = subprocess.Popen(
                    [target.python, "-B", target.bootstrap, name, "cli.doctor.child", request],
                    env={**os.environ, **variables, "PYTHONDONTWRITEBYTECODE": "1"},
                    cwd=target.working_folder,
                    stdin=subprocess.PIPE,  # the child ends when this closes, even if we are killed
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            except OSError as error:
                return [Report(error=f"{target.python} cannot be started: {error.strerror}")]
            stack.callback(_stop, child)
            children.append((child, output))
        return [_wait_for(child, output, deadline) for child, output in children]


def _wait_for(child: subprocess.Popen[bytes], output: IO[bytes], deadline: float) -> Report:
    """Wait for a child, and put together its report from the lines that it has printed."""
    try:
        status = child.wait(max(0, deadline - time.monotonic()))
        ending = f"its process died with the exit status {status}"
    except subprocess.TimeoutExpired:
        ending = f"it did not end within {_LIMIT} seconds"
    output.seek(0)
    report = Report()
    last_line = ""
    for line in iter(lambda: output.readline(1 << 20).decode(errors="replace"), ""):
        if line.startswith(MARK):
            fields, _ = json.JSONDecoder().raw_decode(line[len(MARK) :])
            report = dataclasses.replace(report, **fields)
        elif line.strip():
            last_line = line.strip()
    if not (report.is_complete or report.error):
        report.error = ending
        if not report.python:  # our code has not run, so only the output can say why
            report.error += f": {last_line}"
    return report


def _stop(child: subprocess.Popen[bytes]) -> None:
    """Kill a child with all that it has started, such as the engine's manager process."""
    with contextlib.suppress(OSError):
        if os.name == "posix":
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
    child.communicate()
