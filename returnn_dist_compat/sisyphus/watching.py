"""In a Sisyphus worker: watch the commands that a task starts, and lead RETURNN's through us."""

from __future__ import annotations

import os
import subprocess
import sys
from typing import TYPE_CHECKING, Any, Mapping

from ..hooking import record, settings
from ..hooking.patching import Function, Patches, failing_open
from ..hooking.report import acted
from . import job_values
from .files import Job, path_of, work_folder

if TYPE_CHECKING:
    from .commands import Redirection

_FAILURE = "cannot hook this command, which runs as it would without this package"


def watch(job: Job, root: str, patches: Patches) -> None:
    """Redirect the job's commands until the patches are undone. The job itself stays as it is."""
    watcher = _Watcher(job, root)
    patches.wrap(subprocess.Popen, "__init__", watcher.start)
    patches.wrap(os, "system", watcher.system)


class _Watcher:
    def __init__(self, job: Job, root: str) -> None:
        self._job = job
        self._root = root
        self._folder = os.path.abspath(job._sis_path())

    def system(self, original: Function, command: Any) -> object:
        with failing_open(_FAILURE):
            if isinstance(command, str):
                command = self._redirection().of_shell_text(command, os.getcwd())
        return original(command)

    def start(
        self, original: Function, process: Any, args: Any, *rest: Any, **options: Any
    ) -> None:
        command = args
        is_a_later_node = False
        if not rest:  # nobody passes `shell` or `cwd` by position
            with failing_open(_FAILURE):
                command, is_a_later_node = self._changed(args, options)
        original(process, command, *rest, **options)
        process.args = args  # which the job may print, or write down
        if is_a_later_node:
            # Only the first node finishes the task. Sisyphus writes no marker after an exit.
            sys.exit(process.wait())

    def _changed(self, args: Any, options: Mapping[str, Any]) -> tuple[Any, bool]:
        """Return `Popen`'s command, and whether this worker is on a node other than the first."""
        redirection = self._redirection()
        folder = os.path.abspath(path_of(options.get("cwd")))
        if options.get("shell"):
            if isinstance(args, str):
                return redirection.of_shell_text(args, folder), False
            return args, False
        given = args if isinstance(args, (list, tuple)) else [args]
        words = [path_of(word) for word in given]
        changed = words if options.get("executable") else redirection.of_words(words, folder)
        if changed == words:
            return args, False
        if len(changed) == len(words):  # a `tk.Path` may stand for a cached copy
            for index, word in enumerate(given):
                if changed[index] == words[index]:
                    changed[index] = os.fsdecode(word)
        if job_values.ranks(self._job) and record.is_on("launchers"):
            from . import nodes

            return nodes.one_training(self._job, changed, options.get("env"))
        return changed, False

    def _redirection(self) -> Redirection:
        """Return what rewrites this job's commands. It is imported at the first command."""
        from .commands import Redirection

        pythons = job_values.pythons(self._job)
        return Redirection(self._root, pythons, self._folder, self._entry_for)

    def _entry_for(self, script: str) -> str:
        """Write the script that runs one of RETURNN's with the fixes, and return its path."""
        from . import entry_script

        is_distributed = job_values.distributed_options(self._job) is not None
        entry = entry_script.prepare(work_folder(), script, settings.given(), is_distributed)
        acted("sisyphus_jobs", f"{script} starts with the fixes")
        return entry
