"""Pythons whose processes are forked with torch imported, which saves most of a test's time.

Such a process has the forking Python as `sys.executable`, so torchrun's ranks and data workers are
forked too. With COLD=1, and outside pytest, each of these Pythons is a real interpreter.
"""

import contextlib
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_FOLDER = "_TESTS_FORKING_PYTHONS"  # pytest's workers share the servers of its main process
_TORCH = (
    "torch torch.distributed.run torch._dynamo torch.distributed.tensor numpy h5py psutil pytest"
).split()
_FOR_A_MANAGER = "asyncio gzip hashlib inspect json pathlib pickle shutil tarfile".split()
_SERVERS = {"torch": _TORCH, "lightning": ["lightning", *_TORCH], "manager": _FOR_A_MANAGER}


def executable(name="torch"):
    """By its name in `servers`. None where nothing is forked."""
    return os.path.join(os.environ[_FOLDER], f"python-{name}") if _FOLDER in os.environ else None


def make_bare_python(folder):
    """A real interpreter with our torch and numpy, on which the package is not installed."""
    venv.create(folder, symlinks=True)
    (site_packages,) = folder.glob("lib/*/site-packages")
    # The .pth files in a folder that a .pth file names are not read.
    lines = [sysconfig.get_path("purelib")]
    if "COVERAGE_PROCESS_START" in os.environ:
        lines.append("import coverage; coverage.process_startup()")
    (site_packages / "libraries.pth").write_text("\n".join(lines))
    return folder / "bin/python"


@contextlib.contextmanager
def servers(environment):
    if os.environ.get("COLD", "0") not in ("", "0") or _FOLDER in os.environ:
        yield
        return
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, modules in _SERVERS.items():
            stack.enter_context(_start_server(folder / name, modules, environment))
        bare = make_bare_python(folder / "bare")
        for name, server, real_python in [
            ("torch", "torch", sys.executable),
            ("lightning", "lightning", sys.executable),
            ("bare", "torch", bare),
            ("manager", "manager", bare),  # without torch
        ]:
            is_installed = real_python != bare
            _write_client(folder / f"python-{name}", folder / server, real_python, is_installed)
        os.environ[_FOLDER] = str(folder)
        stack.callback(os.environ.pop, _FOLDER)
        yield


def _start_server(address, modules, environment):
    """The socket listens before the server starts, so a client that comes early waits for it."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(address))
        listener.listen(128)
        arguments = [str(listener.fileno()), _HERE.parents[1], *modules]
        return subprocess.Popen(
            [sys.executable, _HERE / "fork_server.py", *arguments],
            stdin=subprocess.PIPE,
            pass_fds=[listener.fileno()],
            env=environment,
            cwd=address.parent,
        )


def _write_client(path, address, real_python, is_installed):
    call = f"main({str(address)!r}, {str(real_python)!r}, {is_installed})"
    path.write_text(
        f"#!{os.path.realpath(sys.executable)} -IS\n"
        f"{(_HERE / 'fork_client.py').read_text()}\n\n{call}\n"
    )
    path.chmod(0o755)
