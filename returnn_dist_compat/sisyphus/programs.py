"""Tell from a command's words which Python script it runs. What is not listed here runs none."""

from __future__ import annotations

import os
import re
import shutil
from typing import Collection, Sequence

# Programs that run a command, each with the number of positional arguments before the command.
_LAUNCHERS = {
    **dict.fromkeys("env exec command time nice ionice nohup setsid stdbuf numactl".split(), 0),
    **dict.fromkeys("mpirun mpiexec srun horovodrun".split(), 0),
    **dict.fromkeys(("timeout", "taskset"), 1),
    **dict.fromkeys(("apptainer", "singularity"), 2),  # as in `apptainer exec IMAGE`
    **dict.fromkeys("if then elif else while until do ! {".split(), 0),  # the words of a shell
}
_MPI_OPTIONS = {"mca": 2, "map-by": 1, "bind-to": 1}  # with the number of their values
_ASSIGNMENT = re.compile(r"\w+=")
_PYTHON = re.compile(r"(python|pypy)(\d(\.\d+)?[mt]?)?")
_PYTHON_FLAGS = "-[bBdEiIOPqRsSuv]*"  # those that take no value, and still run a script
_TORCHRUN_MODULES = ("torch.distributed.run", "torch.distributed.launch")
_TORCHRUN_FLAGS = ("--standalone", "--use-env", "--run-path", "--virtual-local-rank")


def program_in(words: Sequence[str], pythons: Collection[str]) -> int:
    """Return the index of the program, after any launchers. It may lie beyond the last word."""
    index = 0
    while index < len(words) and words[index] not in pythons:
        if _ASSIGNMENT.match(words[index]):
            index += 1
        elif _launcher_name(words[index]) in _LAUNCHERS:
            index = _after_launcher(words, index, pythons)
        else:
            break
    return index


def script_after(words: Sequence[str], program: int, pythons: Collection[str]) -> int | None:
    """Return the index of the script, if the program is a Python or torchrun that runs one.

    `pythons` are the job's own, which may be wrappers of any name.
    """
    if os.path.basename(words[program]) == "torchrun":
        return _script_of_torchrun(words, program + 1)
    if not _is_python(words[program], pythons):
        return None
    index = program + 1
    while index < len(words) and words[index].startswith("-"):
        option = words[index]
        if module := re.fullmatch(f"{_PYTHON_FLAGS}m(.*)", option):
            index += 0 if module[1] else 1
            is_torchrun = (module[1] or "".join(words[index : index + 1])) in _TORCHRUN_MODULES
            return _script_of_torchrun(words, index + 1) if is_torchrun else None
        if option == "-" or not re.fullmatch(f"{_PYTHON_FLAGS}([WX].*)?", option):
            return None
        index += 2 if re.fullmatch(f"{_PYTHON_FLAGS}[WX]", option) else 1
    return index if index < len(words) else None


def _is_python(word: str, pythons: Collection[str]) -> bool:
    return word in pythons or bool(_PYTHON.fullmatch(os.path.basename(word)))


def _launcher_name(word: str) -> str:
    """Debian calls its two mpiruns "mpirun.openmpi" and "mpirun.mpich"."""
    return re.sub(r"\.(openmpi|mpich|hydra)$", "", os.path.basename(word))


def _after_launcher(words: Sequence[str], launcher: int, pythons: Collection[str]) -> int:
    """Return the index of the first word that is neither an option of it nor a value.

    We do not know which options take a value. The word after one counts as its value, unless it is
    a program.
    """
    operands = _LAUNCHERS[_launcher_name(words[launcher])]
    may_be_a_value = False
    index = launcher + 1
    while index < len(words):
        word = words[index]
        if word.startswith("-"):
            values = _MPI_OPTIONS.get(word.lstrip("-"), 0)
            may_be_a_value = not values and "=" not in word and word != "--"
            index += values
        elif _is_a_program(word, pythons) or not (may_be_a_value or operands):
            break
        else:
            operands -= 0 if may_be_a_value else 1
            may_be_a_value = False
        index += 1
    return index


def _is_a_program(word: str, pythons: Collection[str]) -> bool:
    """Say whether a launcher would run this word, so that its own options end here."""
    if _is_python(word, pythons) or os.path.basename(word) == "torchrun":
        return True
    return not word.endswith(".sif") and bool(shutil.which(word))  # an image can be run, too


def _script_of_torchrun(words: Sequence[str], index: int) -> int | None:
    """Return the index of the first word after torchrun's options, if Python runs it as a file."""
    while index < len(words) and words[index].startswith("-"):
        option = words[index].replace("_", "-")
        if option in ("-m", "--module", "--no-python"):
            return None
        index += 1 if "=" in option or option in _TORCHRUN_FLAGS else 2
    return index if index < len(words) else None
