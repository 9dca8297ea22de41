"""Prints the modules that the import loads."""

import os  # noqa: F401  (`site` loads it at every start)
import sys

sys.path.insert(0, sys.argv[1])
before = set(sys.modules)
import returnn_dist_compat  # noqa: E402

print(*set(sys.modules) - before, returnn_dist_compat.is_installed())
