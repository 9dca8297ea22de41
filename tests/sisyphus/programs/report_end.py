"""Takes the place of rnn.py. Prints what it was given, and ends as its argument says."""

import os
import signal
import sys

ending = sys.argv[-1]
ignored = [it.name for it in signal.Signals if signal.getsignal(it) == signal.SIG_IGN]
print("IS ON" if "returnn_dist_compat" in sys.modules else "IS OFF")
print("SEEN", sys.argv, sys.stdin.read(), ignored, sorted(os.environ.items()), flush=True)
if ending.startswith("SIG"):
    os.kill(os.getpid(), signal.Signals[ending])
sys.exit(int(ending))
