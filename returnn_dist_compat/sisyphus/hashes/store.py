"""Our files in a setup: one memory, and a stop for each manager that waits for a choice.

They are JSON, under `.dist_compat/hashes/`. A file that is missing or damaged counts as never
written, so that the next start compares more, and never less.
"""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Iterator, Sequence

from ..files import OUR_FOLDER, replace_file, sisyphus_settings, work_folder
from .ids import digest
from .memory import Memory

if TYPE_CHECKING:
    from .stops import Stop

_DAMAGE = (OSError, ValueError, TypeError, LookupError, AttributeError)


class Store:
    """The files of one setup."""

    def __init__(self, setup: Path, work: Path | None = None) -> None:
        """Only the manager knows `work`. Where that is not work/, our files lie in the setup."""
        self.setup = setup
        beside_settings = setup / OUR_FOLDER / "hashes"
        if beside_settings.is_dir() or work not in (None, setup / "work"):
            self._folder = beside_settings
        else:  # several setups may share one work folder
            way_back = os.path.relpath(setup.resolve(), (setup / "work").resolve())
            self._folder = setup / "work" / OUR_FOLDER / "hashes" / digest(way_back)[:8]
        self._memory_file = self._folder / "memory.json"

    @classmethod
    def of_the_running_sisyphus(cls) -> Store:
        """Return the files of the setup in which this manager or console runs."""
        return cls(Path(os.path.normpath(sisyphus_settings().BASE_DIR)), Path(work_folder()))

    def has_memory(self) -> bool:
        """Say whether a manager of release 0.5.0 or later has saved one."""
        return self._memory_file.exists()

    def memory(self) -> Memory:
        """Return the setup's memory. If it has none yet, it is made from the records of 0.4.0."""
        with contextlib.suppress(*_DAMAGE):
            if self.has_memory():
                return Memory(json.loads(self._memory_file.read_bytes()))
            from .old_records import memory_from_records

            return memory_from_records(self._folder, self.setup)
        return Memory()

    def save_memory(self, memory: Memory) -> None:
        """Replace the memory. Hold the lock from reading it to saving it."""
        self._write(self._memory_file, memory.as_json())

    def stops(self) -> list[Stop]:
        """Return the stops, the newest first."""
        stops = []
        for path in self._folder.glob("stop-*.json"):
            from .stops import Stop

            with contextlib.suppress(*_DAMAGE):
                stops.append(Stop.from_json(json.loads(path.read_bytes())))
        return sorted(stops, key=lambda stop: stop.time, reverse=True)

    def save_stop(self, stop: Stop) -> None:
        """Replace the stop of the same configs."""
        self._write(self._stop_file(stop.configs), stop)

    def remove_stop(self, configs: Sequence[str]) -> bool:
        """Forget the stop of these configs, and say whether they had one."""
        with contextlib.suppress(FileNotFoundError):
            self._stop_file(configs).unlink()
            return True
        return False

    def remove_all_stops(self) -> None:
        """Forget the stops, as they were made under other software."""
        for path in self._folder.glob("stop-*.json"):
            path.unlink()

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep managers and commands apart, where the setup is writable and has locks."""
        import fcntl

        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                self._folder.mkdir(parents=True, exist_ok=True)
                file = stack.enter_context(open(self._folder / "memory.lock", "ab"))
                fcntl.flock(file, fcntl.LOCK_EX)
            yield

    def _stop_file(self, configs: Sequence[str]) -> Path:
        return self._folder / f"stop-{digest(list(configs))}.json"

    def _write(self, path: Path, value: object) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        replace_file(path, json.dumps(value).encode())
