"""The script that the doctor runs with the job's Python, which may lack the package: python child.py JSON"""

import importlib
import json
import os
import runpy
import signal
import stat
import sys
import threading

_NAME = "returnn_dist_compat"


def _end_with_the_doctor() -> None:
    if not stat.S_ISFIFO(os.fstat(0).st_mode):  # a wrapper has not passed our pipe on
        return
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(pipe, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=wait, daemon=True).start()


def _main() -> None:
    _end_with_the_doctor()
    job = json.loads(sys.argv[1])
    sys.path[0] = os.getcwd()
    is_on_at_start_up = _NAME in sys.modules and sys.modules[_NAME].is_installed()
    os.environ.update(job["environment"])
    if _NAME in sys.modules:
        sys.modules[_NAME].uninstall()
    # The stock trial runs us under another name, to see whether the config imports the package.
    name = _NAME if job["with_us"] else f"_doctors_{_NAME}"
    folder = os.path.dirname(os.path.abspath(__file__))
    while not os.path.isfile(os.path.join(folder, "launch.py")):
        folder = os.path.dirname(folder)
    runpy.run_path(os.path.join(folder, "launch.py"), run_name=f"{_NAME}.launch")["_load_package"](name)
    task = importlib.import_module(f"{name}.cli.doctor.{job['task']}")
    if job["task"] == "trial":
        task.run(task.Subject(**job["subject"]), is_on_at_start_up)
    else:
        task.run(**job["arguments"])
    os._exit(0)  # without waiting for what the config or the group has started


if __name__ == "__main__":
    _main()
