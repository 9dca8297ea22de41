"""While a stop is pending, `sis console` says so, and the cleaner spares the old folders."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from ...hooking.patching import Function, Patches
from ...hooking.report import warn
from .store import Store


def patch(cleaner: Any, patches: Patches) -> None:
    """Sisyphus imports its cleaner in every process, before it has parsed its arguments."""
    if not {"console", "c"}.isdisjoint(getattr(sys, "argv", [])[1:]):
        _announce_stops()
    if not hasattr(cleaner, "search_for_unused"):
        return
    depth = 0  # the function calls itself for each subfolder

    def search_for_unused(original: Function, *args: Any, **kwargs: Any) -> set[str]:
        nonlocal depth
        depth += 1
        try:
            unused: set[str] = original(*args, **kwargs)
        finally:
            depth -= 1
        if depth:
            return unused
        spared = _folders_to_spare()
        return {path for path in unused if Path(os.path.abspath(path)) not in spared}

    patches.wrap(cleaner, "search_for_unused", search_for_unused)


def _announce_stops() -> None:
    """Warn of each stop that still has an open offer."""
    store = Store.of_the_running_sisyphus()
    for stop in store.stops():
        if stop.open_offers(store.setup, store.memory()):
            warn(
                f"Hashes have moved, and the manager of {', '.join(stop.configs)} waits for your "
                "choice. Until then its graph does not name the old folders, and the cleaner "
                "spares them. `returnn-dist-compat hashes` shows the offers."
            )


def _folders_to_spare() -> set[Path]:
    """Return the folders on offer, those that were made from them, and the folders above both.

    That holds after `--keep` too, until the manager has passed: later jobs may yet be offered.
    """
    store = Store.of_the_running_sisyphus()
    declined = store.memory().declined
    spared: set[Path] = set()
    for stop in store.stops():
        folders = stop.folders(store.setup)
        offered = {
            folder.id
            for offer in stop.offers
            for folder in (offer.old, *offer.others)
            if folder.id not in declined.get(offer.recipe_id, ())
        }
        for path in filter(None, map(folders.path, offered | folders.made_from(offered))):
            spared.update([path, *path.parents])
    return spared
