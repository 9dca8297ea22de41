"""Takes the place of rnn.py. Prints what a script can see of itself, and what its children get."""

import multiprocessing
import os
import subprocess
import sys


def report(who):
    print("SEEN", who, sys.argv, sys.path, os.getcwd(), sorted(os.environ.items()), flush=True)


if __name__ == "__main__":
    print("SEEN globals", sorted(globals()), __file__, sys.modules["__main__"].__file__)
    report("script")
    child = multiprocessing.get_context("spawn").Process(target=report, args=["spawned"])
    child.start()
    child.join()
    subprocess.run(["sh", "-c", "echo SEEN child $(env | sort)"], check=True)
    print("IS ON" if "returnn_dist_compat" in sys.modules else "IS OFF")
    sys.exit("fail" in sys.argv)
