"""Takes the place of rnn.py, and says which copy of the package acts in it and in its child."""

import multiprocessing
import os
import sys


def report():
    hook = sys.modules["returnn_dist_compat"]
    finders = [it for it in sys.meta_path if it.__module__ == "returnn_dist_compat"]
    backend = os.environ.get("RETURNN_DIST_COMPAT_BACKEND")
    print(repr((hook.__file__, hook.is_installed(), len(finders), sys.path, backend)))


if __name__ == "__main__":
    report()
    multiprocessing.get_context("spawn").Process(target=report).start()
