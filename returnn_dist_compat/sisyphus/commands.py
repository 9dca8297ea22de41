"""Find where a command runs a script of the job's RETURNN, and replace that path with our entry's.

A command that copies, reads or prints the script is left alone. programs.py tells the two apart.
"""

from __future__ import annotations

import os
import re
import shlex
from pathlib import Path
from typing import Callable, Collection, Sequence

from . import programs
from .files import read_text

_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_BY_FIRST_LINE = ("/usr/bin/env", "python3")
_HARMLESS_BUILTINS = ("set", "export")  # they change no file, nor the working directory
_LONGEST_SCRIPT = 100_000  # bytes: a shell gets the text as one argument
# A shell executes the last command of a `-c` text in its own place. For a file it does not, and so
# ends with 137 where that command is killed. Sisyphus needs the 137 to submit the job again.
_STAY_ALIVE = "\n\nexit"
_WORD = r"""(?:[^\s;&|()<>'"\\]|\\[^\n]|'[^']*'|"(?:[^"\\]|\\[\s\S])*")+"""
_SHELL_TOKEN = re.compile(
    rf"""(?P<array>\w+\+?=\()
    |(?P<redirection>[\d&]?[<>]+[&|]?[ \t]*(?:{_WORD})?)
    |(?P<end>\#[^\n]*|[;&|()\n])
    |\\\n
    |(?P<word>{_WORD})""",
    re.VERBOSE,
)


class Redirection:
    """Rewrites the commands of one job."""

    def __init__(
        self, root: str, pythons: Collection[str], job_folder: str, entry_for: Callable[[str], str]
    ) -> None:
        """`pythons` are the job's own, of any name. `entry_for` gives the entry for a script."""
        self._root = os.path.abspath(root)
        self._pythons = pythons
        self._job_folder = os.path.realpath(job_folder)
        self._entry_for = entry_for

    def of_words(self, words: Sequence[str], folder: str) -> list[str]:
        """Return a command, which runs in `folder`, with our entry in it."""
        changes = self._changes(words, folder, may_open_scripts=True)
        return [new for index, word in enumerate(words) for new in changes.get(index, [word])]

    def of_shell_text(self, text: str, folder: str, may_open_scripts: bool = True) -> str:
        """Return the same for a shell's text. All but the script's own word stays to the letter."""
        if "<<" in text:  # a here-document holds text, and no commands
            return text
        parts = []
        position = 0
        for tokens in filter(None, _simple_commands(text)):
            words = [_unquoted(token[0]) for token in tokens]
            for index, change in self._changes(words, folder, may_open_scripts).items():
                parts += [text[position : tokens[index].start()], shlex.join(change)]
                position = tokens[index].end()
            # By the time that a later command runs a shell script, this one may have rewritten it.
            may_open_scripts &= words[0] in _HARMLESS_BUILTINS
            if words[0] == "cd":
                folder = os.path.join(folder, words[-1])
        return "".join([*parts, text[position:]])

    def _changes(
        self, words: Sequence[str], folder: str, may_open_scripts: bool
    ) -> dict[int, list[str]]:
        """Return the words that replace one word of the command, by that word's index."""
        program = programs.program_in(words, self._pythons)
        if program >= len(words):
            return {}
        script = programs.script_after(words, program, self._pythons)
        if script is None and _is_run_by_its_first_line(words[program], folder):
            script = program
        if script is not None and self._is_of_returnn(words[script], folder):
            entry = self._entry_for(words[script])
            return {script: [*_BY_FIRST_LINE, entry] if script == program else [entry]}
        if not may_open_scripts or program:  # a launcher may change the folder, or the host
            return {}
        if os.path.basename(words[0]) in _SHELLS:
            return self._for_shell(words, folder)
        return self._for_shell_script(words[0], folder)

    def _for_shell(self, words: Sequence[str], folder: str) -> dict[int, list[str]]:
        """Handle `bash -c TEXT` and `bash rnn.sh`, also with flags such as -e."""
        index = 1
        while index < len(words) and re.fullmatch("-[celux]+", words[index]):
            index += 1
        if index == len(words):
            return {}
        if "c" in "".join(words[1:index]):
            text = self.of_shell_text(words[index], folder)
            return {} if text == words[index] else {index: [text]}
        text = self._changed_script(words[index], folder)
        return {index: ["-c", text, words[index]]} if text else {}

    def _for_shell_script(self, program: str, folder: str) -> dict[int, list[str]]:
        """Give the shell the text of a script such as rnn.sh, so that the file stays as it is."""
        if "/" not in program or not os.access(Path(folder, program), os.X_OK):
            return {}
        text = self._changed_script(program, folder)
        shell = text.partition("\n")[0][2:].split()
        if text.startswith("#!") and any(os.path.basename(word) in _SHELLS for word in shell):
            return {0: [*shell, "-c", text, program]}
        return {}

    def _changed_script(self, name: str, folder: str) -> str:
        """Return the text to run for a script in the job's folder. It is empty for no change."""
        path = Path(folder, name)
        if not os.path.realpath(path).startswith(f"{self._job_folder}/") or not path.is_file():
            return ""
        if path.stat().st_size > _LONGEST_SCRIPT:
            return ""
        text = os.fsdecode(path.read_bytes())
        if "\0" in text or "BASH_SOURCE" in text:  # the script would notice that it is no file
            return ""
        changed = self.of_shell_text(text, folder, may_open_scripts=False)
        return "" if changed == text else changed + _STAY_ALIVE

    def _is_of_returnn(self, script: str, folder: str) -> bool:
        """Say whether a path is the job's rnn.py, or one of its tools."""
        if not script.endswith(".py"):
            return False
        path = os.path.join(folder, script)
        for resolve in (os.path.abspath, os.path.realpath):
            inside = os.path.relpath(resolve(path), resolve(self._root))
            if inside == "rnn.py" or inside.startswith("tools/"):
                return True
        return False


def _is_run_by_its_first_line(program: str, folder: str) -> bool:
    """Say whether the program is a Python script with the first line that RETURNN's have."""
    path = Path(folder, program)
    if "/" not in program or not program.endswith(".py") or not os.access(path, os.X_OK):
        return False
    return read_text(path).startswith(f"#!{' '.join(_BY_FIRST_LINE)}\n")


def _simple_commands(text: str) -> list[list[re.Match[str]]]:
    """Split a shell's text into commands, each a list of words without its redirections."""
    commands: list[list[re.Match[str]]] = [[]]
    is_in_an_array = False
    for token in _SHELL_TOKEN.finditer(text):
        if token["array"] or is_in_an_array:
            is_in_an_array = token[0] != ")"
        elif token["end"]:
            commands.append([])
        elif token["word"]:
            commands[-1].append(token)
    return commands


def _unquoted(word: str) -> str:
    """Return a word as the program gets it. What the shell has yet to expand is cut off."""
    if re.search(r"[$`*?]", re.sub(r"'[^']*'", "", word)):
        assignment = re.match(r"[\w-]+=", word)
        return assignment[0] if assignment else ""
    return "".join(shlex.split(word))
