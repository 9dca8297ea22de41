"""One rank of RETURNN's group on a host of the test cluster.

HOST=gpu makes it a STAND-IN GPU host.
"""

import os
import time

import returnn_group

if __name__ == "__main__":
    time.sleep(float(os.environ.get("LATE", 0)))
    if os.environ["RANK"] == "0" and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0":
        time.sleep(float(os.environ.get("LATE_ON_RESTART", 0)))
    print(f"arrived at {time.time()}")  # the benchmark reads this
    options = {"timeout_sec": int(os.environ.get("TIMEOUT", 1800))}
    if "BACKEND" in os.environ:
        options["backend"] = os.environ["BACKEND"]
    returnn_group.start(os.environ.get("HOST", "gpu"), options)
    returnn_group.check_collectives()
    print("group works")  # gloo itself prints "connected" on torch 2.8
    if os.environ.get("CRASH_ONCE") and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        returnn_group.check_collectives()  # so that the peer has got here too
        os._exit(3)
    returnn_group.finish()
