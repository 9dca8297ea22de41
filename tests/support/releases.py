"""Our own earlier releases, from git's history."""

import io
import subprocess
import tarfile

from . import ROOT

FIRST, SECOND, THIRD, FOURTH = "9696b79", "979c092", "aa20aab", "fe845f0"  # 0.1.0 to 0.4.0


def earlier_release(commit, folder, unavailable):
    """A folder that holds the package as that commit has it."""
    archive = subprocess.run(
        ["git", "-C", ROOT, "archive", commit, "returnn_dist_compat"], capture_output=True
    )
    if archive.returncode:
        unavailable(f"needs the release {commit} in git's history, which a shallow clone lacks")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    return folder
