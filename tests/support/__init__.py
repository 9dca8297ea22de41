"""Real processes for the tests, the matrix and the benchmark."""

import contextlib
import importlib.metadata
import itertools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

from . import forking

ROOT = Path(__file__).resolve().parents[2]
TESTS, CONFIGS, PACKAGE = ROOT / "tests", ROOT / "configs", ROOT / "returnn_dist_compat"
STAND_INS = TESTS / "stand_ins"
ON_THE_PATH = os.pathsep.join(map(str, [TESTS / "support/shared", STAND_INS]))  # of every program
RELEASES = (ROOT / "tests/releases.txt").read_text().split()
OLD, NEW = "1.20250312.115110", RELEASES[-1]
STOCK = {"RETURNN_DIST_COMPAT": "0"}  # the fixes are off; for true stock, use `bare_python`
ALL = {"RETURNN_DIST_COMPAT": "all"}
COMBINED = "cpu:gloo,cuda:nccl"
NO_CPU_BACKEND = "No backend type associated with device type cpu"
# The words depend on the build of torch.
NO_NCCL = re.compile("have NCCL built in|only supported with GPUs|nccl2 requires")

_NOT_INHERITED = ("RETURNN_DIST", "SLURM_", "OMPI_", "PMI")
# Each of pytest's workers has a hundred ports of its own.
_FIRST_PORT = 10000 + os.getpid() % 100 * 100
_PORTS = itertools.cycle(range(_FIRST_PORT, _FIRST_PORT + 100))

# torch's store asks DNS for the name of ::ffff:127.0.0.1. This keeps the query off the network, and
# spares its wait.
os.environ["RES_OPTIONS"] = "attempts:0"


class Result(NamedTuple):
    code: "int | None"  # None if it was still running, and we have killed it
    output: str  # stdout and stderr

    @property
    def ours(self):
        return [
            line for line in self.output.splitlines() if line.startswith("returnn_dist_compat: ")
        ]

    @property
    def acted(self):
        """The fix that each of our lines reports. Any other line of ours stays as it is."""
        return [re.sub(r"^[^`]+ `(\w+)` has acted: .+", r"\1", line) for line in self.ours]


def release(version):
    """The source archive of a RETURNN release, unpacked: its package, rnn.py and tools."""
    folder = ROOT / ".cache/returnn" / version
    assert (folder / "rnn.py").is_file(), f"RETURNN {version} is missing. `make test` fetches it."
    return folder


def checkout_of(variable):
    """The checkout that a variable such as SISYPHUS_ROOT names, or None."""
    return Path(os.environ[variable]).resolve() if os.environ.get(variable) else None


def environment(env=None, returnn=None):
    """A CPU host with none of our variables, whatever runs the tests.

    A value of None removes a variable.

    `returnn` is the version of a release, or the path of a checkout.
    """
    base = {
        name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)
    }
    path = [
        ON_THE_PATH,
        *([returnn if isinstance(returnn, Path) else release(returnn)] if returnn else []),
    ]
    base.update(
        PYTHONPATH=os.pathsep.join(map(str, path)), OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""
    )
    return {
        name: str(value)
        for name, value in {**base, "PYTHONUNBUFFERED": "1", **(env or {})}.items()
        if value is not None
    }


def python(*arguments):
    """Like `new_python`, in a process that is forked with torch imported."""
    return [forking.executable() or sys.executable, *new_python(*arguments)[1:]]


def new_python(*arguments):
    """The command for a script, or for code if the first argument is a string that is no option."""
    if isinstance(arguments[0], str) and not arguments[0].startswith("-"):
        arguments = ("-c", textwrap.dedent(arguments[0]), *arguments[1:])
    return [sys.executable, *map(str, arguments)]


def free_port():
    """Avoid ephemeral ports, which the kernel may give away while the ranks import torch."""
    for port in itertools.islice(_PORTS, 100):
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError(f"the hundred ports from {_FIRST_PORT} are all taken")


def run_together(commands, environments, cwd=None, timeout=240, grace=20, until=None):
    """Run the commands side by side, and return their results.

    A command is killed after `timeout`, `grace` seconds after another has failed, or once
    `until(outputs)` holds. It has then neither passed nor failed.
    """
    with contextlib.ExitStack() as stack:
        cwd = cwd or stack.enter_context(tempfile.TemporaryDirectory())
        logs = [stack.enter_context(tempfile.NamedTemporaryFile("a")) for _ in commands]
        children = []

        def outputs():
            return [
                re.sub(r"\x1b\[[\d;]*m", "", Path(log.name).read_text(errors="replace"))
                for log in logs
            ]

        try:
            for command, env, log in zip(commands, environments, logs):
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                children.append(
                    subprocess.Popen(command, env=env, cwd=cwd, start_new_session=True, **streams)
                )
            deadline = time.monotonic() + timeout
            while time.monotonic() < deadline and None in [child.poll() for child in children]:
                if any(child.returncode for child in children):
                    deadline = min(deadline, time.monotonic() + grace)
                if until and until(outputs()):
                    break
                time.sleep(0.02)
        finally:
            codes = [child.poll() for child in children]
            for child in children:
                _kill(child)
                child.wait()
        return [Result(code, output) for code, output in zip(codes, outputs())]


def _kill(child):
    """With all that it started. torchrun puts each rank in a session of its own."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for process in (
            psutil.Process(child.pid).children(recursive=True) if child.poll() is None else ()
        ):
            with contextlib.suppress(psutil.Error):
                process.kill()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def run(command, env=None, returnn=None, **options):
    return run_together([command], [environment(env, returnn)], **options)[0]


def rank_variables(rank, size, port):
    names = "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT".split()
    return dict(zip(names, (rank, rank, size, size, "127.0.0.1", port)))


def ranks(command, env=None, returnn=None, size=2, **options):
    """Run on `size` ranks, with the variables that torchrun sets.

    `env` may be a list, with one entry a rank.
    """
    port, each = free_port(), env if isinstance(env, list) else [env or {}] * size
    environments = [
        environment({**rank_variables(rank, size, port), **each[rank]}, returnn)
        for rank in range(size)
    ]
    return run_together([command] * size, environments, **options)


def torchrun(*arguments, size=2, python=python):
    meet = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return python("-m", "torch.distributed.run", f"--nproc-per-node={size}", *meet, *arguments)


def passed(results):
    """Assert that every process ended well, and return what was given."""
    for result in [results] if isinstance(results, Result) else results:
        assert result.code == 0, f"exit status {result.code}\n{result.output[-2500:]}"
    return results


def failed(results, *texts):
    """Assert that every process failed by itself, and printed all the `texts` or patterns."""
    for code, output in [results] if isinstance(results, Result) else results:
        assert code is not None, f"it hangs\n{output[-2500:]}"
        printed = all(
            text in output if isinstance(text, str) else text.search(output) for text in texts
        )
        assert code != 0 and printed, f"exit status {code}\n{output[-2500:]}"
    return results


def torch_version():
    """(0, 0) where there is no torch."""
    try:
        return tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
    except importlib.metadata.PackageNotFoundError:
        return 0, 0


def find_python(version):
    """An interpreter of that version: from pyenv, in .cache/pythons, or on the PATH. Or None."""
    candidates = [
        *Path.home().glob(f".pyenv/versions/{version}.*/bin/python"),
        *ROOT.glob(f".cache/pythons/{version}/bin/python"),
        shutil.which(f"python{version}"),  # last, as pyenv's shims are slow to start
    ]
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return str(candidate)
    return None
