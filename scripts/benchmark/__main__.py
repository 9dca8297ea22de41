"""`make bench`: ratios from one run. Arguments name the parts to run; the default is all.

It fails where a figure that does not depend on noise misses its limit, and where a part could not
be run.
"""

import os
import platform
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from . import figures, of_groups, of_managers, of_ranks, of_setups

PARTS = {
    part.__name__: part
    for part in (
        *(of_ranks.start_up, of_ranks.training, of_ranks.launchers),
        *(of_groups.check, of_groups.collectives, of_groups.hosts),
        *(of_managers.manager_start, of_managers.moved_hashes),
        *(of_setups.worker, of_setups.job_folders, of_setups.jobs, of_setups.array),
        of_setups.explain,
    )
}

if not set(sys.argv[1:]) <= set(PARTS):
    sys.exit(f"The parts are: {', '.join(PARTS)}")
print(
    f"Python {platform.python_version()}, torch {version('torch')}, {os.cpu_count()} "
    f"{platform.machine()} cores"
)
for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            PARTS[name](Path(scratch))
        except figures.NotRun as reason:
            figures.missed.append(f"{name} was not run: it {reason}")
    sys.stdout.flush()
sys.exit("\n".join(figures.missed) or 0)
