"""Imports torch once, and forks a real process for each request of fork_client.py.

It ends when its stdin closes.

Arguments: the socket's descriptor, the package's parent folder, and the modules to import.
"""

import array
import atexit
import contextlib
import ctypes
import fcntl
import gc
import importlib
import io
import marshal
import multiprocessing.spawn
import os
import platform
import runpy
import select
import signal
import socket
import sys
import threading
import types

import psutil

PACKAGE = "returnn_dist_compat"


def serve(listener):
    """Returns only in a child, with its request and the client's files."""
    ended, on_end = os.pipe()
    os.set_blocking(on_end, False)
    signal.set_wakeup_fd(on_end)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    children = {}  # the pid, by the client's connection
    while True:
        for ready in select.select([listener, sys.stdin, ended, *children], [], [])[0]:
            if ready is listener:
                client = listener.accept()[0]
                message, extra, *_ = client.recvmsg(1 << 20, 4096)
                files = array.array("i", b"".join(data for *_, data in extra))
                pid = os.fork() if message else -1
                if pid == 0:
                    for connection in (listener, client, *children):
                        connection.close()
                    return marshal.loads(message), files
                if message:
                    children[client] = pid
                for file in files:
                    os.close(file)
            elif ready is sys.stdin:
                for pid in children.values():
                    kill(pid)
                os._exit(0)
            elif ready == ended:
                os.read(ended, 4096)
                report_ended(children)
            elif ready in children:
                pass_signal_on(ready, children)


def report_ended(children):
    with contextlib.suppress(ChildProcessError):
        while (end := os.waitpid(-1, os.WNOHANG))[0]:
            kill(end[0])
            for client in [client for client, pid in children.items() if pid == end[0]]:
                with client, contextlib.suppress(OSError):
                    del children[client]
                    client.send(str(end[1]).encode())


def pass_signal_on(client, children):
    message = b""
    with contextlib.suppress(OSError):
        message = client.recv(1)
    if message:
        os.kill(children[client], message[0])
    else:  # the client was killed
        pid = children.pop(client)
        kill(pid)
        client.close()


def kill(pid):
    """With all that it has started. torchrun puts each rank in a session of its own."""
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                process.kill()
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def become_the_client(request, files):
    os.setsid()
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    moved = [fcntl.fcntl(file, fcntl.F_DUPFD, 512) for file in files]
    os.closerange(3, 512)
    for file, number in zip(moved, request["files"]):
        os.dup2(file, number)
        os.close(file)
    sys.stdin = sys.__stdin__ = open(0, closefd=False)
    for name, number in (("stdout", 1), ("stderr", 2)):
        stream = io.TextIOWrapper(
            io.FileIO(number, "w", closefd=False), errors="backslashreplace", write_through=True
        )
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)
    for kind in ("net", "uts", "mnt"):
        theirs = f"/proc/{request['pid']}/ns/{kind}"
        if os.readlink(theirs) != os.readlink(f"/proc/self/ns/{kind}"):
            with open(theirs) as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    # RETURNN's helpers end once their parent is another.
    own, real = os.getpid(), os.getppid
    os.getppid = lambda: psutil.Process(request["pid"]).ppid() if os.getpid() == own else real()
    platform._uname_cache = None  # it holds the host's name
    os.chdir(request["directory"])
    os.environ.clear()
    os.environ.update(request["environment"])
    sys.executable, sys.dont_write_bytecode = request["executable"], not request["writes_bytecode"]
    multiprocessing.spawn.set_executable(sys.executable)
    multiprocessing.process.ORIGINAL_DIR = request["directory"]


def run(request, package_parent):
    """As a new interpreter would, up to its exit status."""
    first, *rest = request["arguments"]
    option, target = (
        (first[:2], first[2:] or rest.pop(0)) if first.startswith("-") else (None, first)
    )
    sys.argv = [option or target, *rest]
    own = [folder for folder in sys.path[1:] if request["is_installed"] or folder != package_parent]
    sys.path[:] = [*filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)), *own]
    importlib.invalidate_caches()
    if request["is_installed"]:
        importlib.import_module(PACKAGE)
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    if option == "-m":
        sys.path.insert(0, os.getcwd())
        sys.modules.pop(target, None)
        runpy._run_module_as_main(target)
    elif option == "-c":
        sys.path.insert(0, "")
        exec(compile(target, "<string>", "exec"), vars(main))
    else:
        sys.path.insert(0, os.path.dirname(os.path.realpath(target)))
        main.__file__ = os.path.abspath(target)
        with open(target, "rb") as script:
            code = compile(script.read(), main.__file__, "exec")
        exec(code, vars(main))


def start_coverage():
    """For `make coverage`. A new interpreter gets this from coverage's own .pth file."""
    if "COVERAGE_PROCESS_START" not in os.environ:
        return None
    import coverage

    return coverage.process_startup(force=True)


def main(descriptor, package_parent, *modules):
    listener = socket.socket(fileno=int(descriptor))
    if not select.select([listener, sys.stdin], [], [])[0].count(listener):  # nobody has needed us
        return
    if PACKAGE in sys.modules:
        sys.modules[PACKAGE].uninstall()
    for name in [name for name in sys.modules if name.startswith(PACKAGE)]:
        del sys.modules[name]
    gc.disable()  # which speeds the imports up
    for name in modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)
    gc.freeze()  # or each child's collections would copy the whole heap
    gc.enable()

    request, files = serve(listener)
    status = 0
    measurement = None
    try:
        become_the_client(request, files)
        measurement = start_coverage()
        run(request, package_parent)
    except SystemExit as stop:
        status = stop.code or 0
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
    except BaseException:
        sys.excepthook(*sys.exc_info())
        status = 1
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    if measurement:
        measurement.save()
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
