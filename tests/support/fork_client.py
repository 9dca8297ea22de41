"""Takes the place of `python`, and has fork_server.py run the command.

forking.py makes it a script.

The command gets this process's arguments, environment, directory, open files and namespaces. This
process passes signals on to it, and ends as it does. If this process is killed, the server kills
the command.
"""

# The two modules in C save a quarter of the time of a start.
import _signal as signal
import _socket as socket
import array
import marshal
import os
import sys

# What acts before torch is imported needs a new interpreter.
NEEDS_A_NEW_INTERPRETER = ("LD_PRELOAD", "PYTHONMALLOC", "PYTHONHASHSEED", "PYTHONWARNINGS")


def main(address, real_python, is_installed):
    arguments = sys.argv[1:]
    while arguments[0] in ("-B", "-u"):
        del arguments[0]
    has_other_option = arguments[0].startswith("-") and arguments[0][:2] not in ("-c", "-m")
    if has_other_option or any(name in os.environ for name in NEEDS_A_NEW_INTERPRETER):
        os.execv(real_python, [real_python, *sys.argv[1:]])

    files = [
        int(name) for name in os.listdir("/proc/self/fd") if os.path.exists(f"/proc/self/fd/{name}")
    ]
    request = {
        "executable": sys.argv[0],
        "arguments": arguments,
        "writes_bytecode": "-B" not in sys.argv[1:3]
        and not os.environ.get("PYTHONDONTWRITEBYTECODE"),
        "environment": dict(os.environ),
        "directory": os.getcwd(),
        "files": files,
        "pid": os.getpid(),
        "is_installed": is_installed,
    }
    server = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    server.connect(address)
    server.sendmsg(
        [marshal.dumps(request)], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", files))]
    )
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGABRT):
        signal.signal(number, lambda number, _: server.send(bytes([number])))
    for file in files:  # or a pipe would stay open after the command has closed it
        os.close(file)
    status = int(server.recv(16) or 1 << 8)
    if os.WIFSIGNALED(status):
        if os.WTERMSIG(status) != signal.SIGKILL:
            signal.signal(os.WTERMSIG(status), signal.SIG_DFL)
        os.kill(os.getpid(), os.WTERMSIG(status))
    os._exit(os.WEXITSTATUS(status))
