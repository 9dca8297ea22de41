"""Add the cause and the way out to an error of `torch.load`.

The error stays torch's own, with its type and its words, since libraries fall back by those.
"""

from __future__ import annotations

import io
import os
import pickle
import pickletools
import re
import zipfile

from ..hooking.report import tagged

_OLD_MAGIC = 0x1950A86A20F9469CFC6C
_NEEDED = re.compile(
    r"GLOBAL (\S+)|but got (<class [^>]+>)|(Unsupported operand \d+|getattr\(.*\))"
)


def name_of(file: object) -> str:
    """Name what `torch.load` was given."""
    if isinstance(file, (str, os.PathLike)):
        return os.fsdecode(file)
    return "a stream"


def add_advice(error: Exception, file: object, names_damage: bool) -> None:
    """Append a line to the error's text, if we know more than it says."""
    advice = _advice(error, file, names_damage)
    if advice is None:
        return
    if isinstance(error, OSError) and error.strerror:
        error.strerror += f"\n{advice}"
    else:
        error.args = (f"{error}\n{advice}".lstrip(),)


def _advice(error: Exception, file: object, names_damage: bool) -> str | None:
    """Return the line to add to an error of `torch.load`, if we know its cause."""
    if names_damage and isinstance(file, (str, os.PathLike)) and (damage := _damage(file)):
        return tagged(
            "damaged-file",
            f"Cannot load {file}: the file is damaged ({damage}). Restore it, or move this epoch's "
            "files aside, so that RETURNN goes on from the epoch before.",
        )
    needed = _NEEDED.search(str(error))
    if needed is None or not isinstance(error, pickle.UnpicklingError):
        return None
    return tagged(
        "refused-object",
        f"Cannot load {name_of(file)}: it needs {''.join(needed.groups(''))}, which is neither a "
        "plain value nor named by the `optimizer` options of a config. If you trust the "
        "file, allow the object with torch.serialization.add_safe_globals([...]), or keep the "
        "config and its hash by setting TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1 for the job.",
    )


def _damage(path: str | os.PathLike[str]) -> str | None:
    """Say what is wrong with the file's structure, if anything.

    Runs nothing of it, and reads no tensor.
    """
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    try:
        with open(path, "rb") as file:
            _read_pickles(file)
    except Exception as error:
        return f"{os.path.getsize(path)} bytes; {error}"
    return None


def _read_pickles(file: io.BufferedReader) -> None:
    """The format of torch before 1.6 is five pickles, of which the first holds a magic number."""
    if file.peek(2).startswith(b"PK"):
        archive = zipfile.ZipFile(file)
        entry = next(entry for entry in archive.infolist() if entry.filename.endswith("/data.pkl"))
        if entry.CRC:  # torch can be told to write none
            list(pickletools.genops(archive.read(entry)))
    elif _OLD_MAGIC in [argument for _, argument, _ in pickletools.genops(file)]:
        for _ in range(4):
            list(pickletools.genops(file))
    elif file.read(1):
        raise ValueError("it is in no format of torch")
