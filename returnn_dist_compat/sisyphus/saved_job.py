"""The entry that we put before a job in its `job.save`. It switches the package on in the worker.

This is format 4. The entry is a gzip member of its own, with a few pickle instructions that leave
nothing behind. All that follows it is what Sisyphus wrote, byte for byte.
"""

from __future__ import annotations

import gzip
import io
import pickle
import zlib
from pathlib import Path
from typing import Mapping, NamedTuple

from .. import __version__
from .files import replace_file

# This script names only the standard library, so `job.save` loads without the package.
_AT_LOAD = """
import os, sys
if "worker" in sys.argv and any(job in word for word in sys.argv):
    os.environ.update(variables)
    if variables:  # the worker is about to replace its variables with the job's, which win
        kind = sys.modules["sisyphus.tools"].EnvironmentModifier
        def modify_environment(self, original=kind.modify_environment):
            original(self)
            os.environ.update({**variables, **os.environ})
        kind.modify_environment = modify_environment
    sys.modules["sisyphus"]._dist_compat_copy = package
    if package and getattr(sys.modules.get("returnn_dist_compat"), "__version__", None) != release:
        try:
            __import__("runpy").run_path(package + "/_bootstrap.py")["switch_on"]()
        except Exception as error:
            warning = f"warning: this job runs without the fixes: {error}"
            sys.stderr.write(f"returnn_dist_compat: {warning}\\n")
"""
_PROTOCOL = 3  # the last one without frames
_START = b"\x80\x03cbuiltins\nexec\n"
FORMAT_3 = "_sis_dist_compat"  # the attribute of the job that held the entry in release 0.3.0


class Entry(NamedTuple):
    """What a job's worker has to know."""

    job: str  # the name of its folder
    package: str | None  # the folder of our copy
    variables: Mapping[str, str]  # ours, as the manager has them
    release: str = __version__

    def __reduce__(self) -> tuple[object, ...]:
        return exec, (_AT_LOAD, self._asdict())


def set_entry(path: Path, entry: Entry) -> None:
    """Put the entry before the saved job, in place of any earlier one."""
    member = _member(entry)
    with open(path, "rb") as file:
        if file.read(len(member)) == member:
            return
        file.seek(0)
        content = file.read()
    replace_file(path, member + _without_entry(content))


def has_entry(path: Path) -> bool:
    """Say whether a saved job has an entry, of this format or of format 3."""
    content = gzip.decompress(path.read_bytes())
    return content.startswith(_START) or FORMAT_3.encode() in content


def _member(entry: Entry) -> bytes:
    """Return the entry as a gzip member, which can stand before the job's own pickle."""
    stream = io.BytesIO()
    pickler = pickle.Pickler(stream, _PROTOCOL)
    pickler.fast = True  # so that the job's own pickle finds the memo empty
    pickler.dump(entry)
    return gzip.compress(stream.getvalue()[: -len(pickle.STOP)] + pickle.POP, 1, mtime=0)


def _without_entry(content: bytes) -> bytes:
    """Return a `job.save` as Sisyphus wrote it, without our member in front."""
    first_member = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    if first_member.decompress(content, len(_START)) != _START:
        return content
    first_member.decompress(first_member.unconsumed_tail)
    return first_member.unused_data
