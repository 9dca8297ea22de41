"""Our own earlier releases, from git's history."""

import io
import subprocess
import tarfile

from . import ROOT

FIRST = "9696b79"


def first_release(folder, unavailable):
    """A folder that holds the package as commit 9696b79 has it."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", FIRST, "returnn_dist_compat"], capture_output=True)
    if archive.returncode:
        unavailable(f"needs a git clone that has the commit {FIRST}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder
