"""The software that makes a graph: Python, Sisyphus, distributions, and the recipes' checkouts."""

from __future__ import annotations

import contextlib
import os
import re
import sys
import zlib
from pathlib import Path
from types import ModuleType
from typing import Iterator, Mapping

from ..files import read_text, sisyphus_settings
from .keeping import SETTING, wanted_python

_NOT_COUNTED = ("returnn_dist_compat", "sisyphus")  # the second is known by its source
# A line of a reflog: the commit before, the commit after, who and when, and git's action.
_REFLOG_ENTRY = re.compile(r"(?m)^(\w+) (\w+) [^\t\n]*\t?(.*)")
_OWN_COMMIT = re.compile(r"(commit( \((initial|amend)\))?|cherry-pick|revert):")


def current(remembered: Mapping[str, str]) -> dict[str, str]:
    """Return the version of each part, by its name.

    A `remembered` distribution counts even if this config does not import it, so that its update
    is one change for the setup, and not one for each config.
    """
    versions = {
        "Python": sys.version.split()[0],
        "Sisyphus": _checksum_of_sisyphus(),
        SETTING: ".".join(map(str, wanted_python() or ["unset"])),
    }
    imported = {name for name in list(sys.modules) if "." not in name}
    for folder in sys.path:
        for name, metadata in _distributions_in(folder, imported, remembered):
            if name not in versions and name not in _NOT_COUNTED:
                with contextlib.suppress(OSError, ValueError):
                    versions[name] = _version_in(metadata)
    for name, reflog in _checkouts(remembered):
        # git lets old entries of a reflog expire.
        versions[name] = _last_update(reflog) or remembered.get(name, "own commits")
    return versions


def changes(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Name what has another version. One import more or less is an edit, and no change."""
    changed = [name for name in now if name in before and before[name] != now[name]]
    return [f"{name} {before[name]} -> {now[name]}" for name in changed]


def _checksum_of_sisyphus() -> str:
    """A checkout has no version."""
    checksum = 0
    for path in sorted(Path(str(sys.modules["sisyphus"].__file__)).parent.glob("*.py")):
        checksum = zlib.crc32(path.read_bytes(), checksum)
    return f"source-{checksum:08x}"


def _distributions_in(
    folder: str, imported: set[str], remembered: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Yield the name and the metadata's path of those that are imported or remembered.

    importlib.metadata would take several times as long.
    """
    try:
        entries = sorted(os.listdir(os.path.abspath(folder)))
    except (OSError, TypeError):
        return
    distributions = {}
    for entry in entries:
        if entry.endswith((".dist-info", ".egg-info")):
            name = entry.rpartition(".")[0].partition("-")[0].lower()
            distributions[name] = os.path.join(folder, entry)
    namesakes = {name.lower() for name in imported}
    modules = imported.intersection(entry.partition(".")[0] for entry in entries)
    others = {name for name in modules if name.lower() not in distributions}
    for name, metadata in distributions.items():
        if name in namesakes or name in remembered or _provides(metadata, imported, others):
            yield name, metadata


def _provides(metadata: str, imported: set[str], others: set[str]) -> bool:
    """Say whether a distribution is imported under another name, as PyYAML is as "yaml".

    A RECORD may have megabytes, so it is searched only for the `others`, which have no namesake.
    """
    with contextlib.suppress(OSError), open(f"{metadata}/top_level.txt", "rb", 0) as file:
        return not imported.isdisjoint(os.fsdecode(file.read()).split())
    with contextlib.suppress(OSError), open(f"{metadata}/RECORD", "rb", 0) as file:
        record = b"\n" + file.read()
        return any(os.fsencode(f"\n{name}{end}") in record for name in others for end in "/.")
    return False


def _version_in(metadata: str) -> str:
    """Return the version in a distribution's metadata folder."""
    name = "PKG-INFO" if metadata.endswith(".egg-info") else "METADATA"
    with open(f"{metadata}/{name}", encoding="utf-8") as file:
        for line in file:
            if line.startswith("Version:"):
                return line.partition(":")[2].strip()
    raise ValueError(f"{metadata} names no version")


def _checkouts(remembered: Mapping[str, str]) -> Iterator[tuple[str, Path]]:
    """Yield each git checkout below `recipe/`, such as "recipe/i6_core", with its reflog's path.

    Those at the top always count. Deeper ones count once a package in them was imported.
    """
    setup = os.path.abspath(sisyphus_settings().BASE_DIR)
    top = sisyphus_settings().RECIPE_PREFIX
    names = {top, *(name for name in remembered if name.startswith(f"{top}/"))}
    with contextlib.suppress(OSError):
        names.update(f"{top}/{entry}" for entry in os.listdir(f"{setup}/{top}"))
    for folder in _imported_folders():
        name = folder[len(setup) + 1 :] if folder.startswith(f"{setup}/") else folder
        while name.startswith(f"{top}/") and name not in names:
            names.add(name)
            name = os.path.dirname(name)
    for name in sorted(names):
        if "returnn_dist_compat" not in name and (git := _git_folder(f"{setup}/{name}")):
            yield name, git / "logs/HEAD"


def _imported_folders() -> Iterator[str]:
    """Yield the folders of the imported packages, and those of `sys.path`."""
    yield from (folder for folder in sys.path if isinstance(folder, str))
    for module in list(sys.modules.values()):
        if type(module) is ModuleType and "__path__" in vars(module):  # a lazy one must not wake
            file = vars(module).get("__file__")
            if isinstance(file, str):
                yield file.rpartition("/")[0]


def _git_folder(folder: str) -> Path | None:
    """Return git's own folder, if this is a checkout or a link to a package at the top of one."""
    places = [folder, f"{folder}/.."] if os.path.islink(folder) else [folder]
    for place in places:
        if os.path.isdir(f"{place}/.git"):
            return Path(place, ".git")
        if os.path.isfile(f"{place}/.git"):  # a submodule or a worktree: "gitdir: PATH"
            return Path(place, read_text(Path(place, ".git")).partition(":")[2].strip())
    return None


def _last_update(reflog: Path) -> str:
    """Return the commit that the last clone, pull, reset or change of branch has led to."""
    for before, after, action in reversed(_REFLOG_ENTRY.findall(read_text(reflog))):
        if before != after and not _OWN_COMMIT.match(action):
            return str(after[:10])
    return ""
