"""Takes the place of rnn.py, or of a tool.

Prints whether the package is on, and the fixes that it would skip.
"""

import os
import sys

package = sys.modules.get("returnn_dist_compat")
print(
    "STATE",
    "on" if package and package.is_installed() else "off",
    os.environ.get("RETURNN_DIST_COMPAT_SKIP", "-"),
)
