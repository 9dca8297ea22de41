"""What the tests expect of the Python STAND-IN for a GPU host, which is `stand_ins/stand_in.py`."""

from . import NO_CPU_BACKEND, torch_version

# With torch 2.0 a CPU tensor goes to NCCL, which the stand-in cannot refuse: it gives a wrong sum.
ORIGINAL_ERROR = NO_CPU_BACKEND if torch_version() > (2, 0) else "AssertionError"
