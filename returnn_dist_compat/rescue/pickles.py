"""Read a `job.save` without executing any of it: follow pickle's instructions, and build data."""

from __future__ import annotations

import dataclasses
import gzip
import io
import os
import pickletools
import tarfile
from pathlib import Path
from typing import Any, Mapping, NamedTuple, Sequence

from ..hooking import settings
from ..sisyphus import job_values, old_formats, saved_job
from ..sisyphus.files import OUR_FOLDER, read_parameters, read_up_to_limit

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}


@dataclasses.dataclass(eq=False)
class Opaque:
    """What an instruction would have built: its operands, and the attributes that it would get."""

    operands: list[Any]
    state: Any = None


class SavedJob(NamedTuple):
    """What we need to know of a saved job, in any format."""

    id: str = ""
    has_root: bool = False
    root: str = ""  # its `returnn_root`, if we can read the path
    pythons: Sequence[str] = ()
    has_distributed_options: bool = False  # among the values of its config
    package: str | None = None  # the copy of this package that the job runs with
    release: str | None = None  # of that copy
    variables: Mapping[str, str] = {}  # ours, as the job will have them
    own_variables: Mapping[str, str] = {}  # those that its recipe sets, which no import changes
    output_folders: Sequence[str] = ()  # which Sisyphus makes for it, inside output/


def read_saved_job(job: Path) -> SavedJob:
    """Read a job's `job.save`. If that is missing, damaged or too large, go by its `info` file."""
    try:
        return _saved_job(job, *_follow(_pickled_job(job)))
    except Exception:
        given = {name: text for name, text in read_parameters(job).items() if text != "None"}
        pythons = [text for name, text in given.items() if job_values.names_a_python(name)]
        root = given.get("returnn_root", "")
        return SavedJob(os.path.abspath(job).rpartition("/work/")[2], bool(root), root, pythons)


def _saved_job(folder: Path, entry: Opaque | None, job: Opaque) -> SavedJob:
    """Pick the facts that we need out of a job's attributes, and out of our entry."""
    attributes = _attributes_of(job)
    job_id = attributes.get("_sis_id_cache", "")
    work = os.path.realpath(folder).rpartition(job_id or "/")[0]
    pythons = [value for name, value in attributes.items() if job_values.names_a_python(name)]
    names = _names_of_the_entry(entry, attributes)
    own = {}
    for kind in ("set_vars", "set_vars_verbatim"):
        for name, value in _inside(attributes, "_sis_environment", kind, otherwise={}).items():
            if name in settings.NAMES:
                own[name] = str(value)
    if attributes.get(job_values.CHOICE) is False:
        own[settings.MODE] = "0"
    options = [
        _inside(attributes, "returnn_config", part, "torch_distributed")
        for part in ("config", "post_config")
    ]
    folders = [_path_in(path) for path in attributes.get("_sis_output_dirs", [])]
    return SavedJob(
        id=job_id,
        has_root=attributes.get("returnn_root") is not None,
        root=_whole_path_in(attributes.get("returnn_root"), work),
        pythons=[_whole_path_in(python, work) for python in pythons],
        has_distributed_options=options != [None, None],
        package=names.get("package"),
        release=names.get("release"),
        variables={**names.get("variables", {}), **own},
        own_variables=own,
        output_folders=[_inside_output(path, attributes) for path in folders],
    )


def _attributes_of(job: Opaque) -> dict[str, Any]:
    if isinstance(job.state, tuple):  # from a job's own __getstate__
        return next(part for part in job.state if isinstance(part, dict))
    return dict(job.state)


def _names_of_the_entry(entry: Opaque | None, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """Return the package, the release and the variables that we have saved, in any format."""
    if entry is None:
        entry = attributes.get(saved_job.FORMAT_3)
    if entry is not None:
        _, (_, names) = entry.operands  # exec, with its script and its globals
        return dict(names)
    root = _path_in(attributes.get("returnn_root"))
    if not old_formats.is_hooked_root(root):
        return {}
    return {"package": root, "release": "0.2.0" if OUR_FOLDER in root else "0.1.0"}


def _inside(value: Any, *names: str, otherwise: Any = None) -> Any:
    """Follow attributes and keys."""
    for name in names:
        if isinstance(value, Opaque):
            value = value.state
        if not isinstance(value, dict) or name not in value:
            return otherwise
        value = value[name]
    return value


def _path_in(value: object) -> str:
    """Return the text of a string, a `pathlib.Path` or a `tk.Path`. It is empty for all else."""
    if isinstance(value, str):
        return value
    if isinstance(value, Opaque) and value.state is None:
        parts = value.operands[-1]
        if isinstance(parts, tuple) and all(isinstance(part, str) for part in parts):
            return os.path.join("", *parts)
    return str(_inside(value, "path", otherwise=""))


def _whole_path_in(value: object, work: str) -> str:
    """An older Sisyphus saves a job's output by that job, and the path inside its output folder."""
    creator = _inside(value, "creator", "_sis_id_cache")
    return os.path.join(work, creator, "output", _path_in(value)) if creator else _path_in(value)


def _inside_output(path: str, attributes: Mapping[str, Any]) -> str:
    """A newer Sisyphus saves an output by its absolute path."""
    if not os.path.isabs(path):
        return path
    return path.partition(attributes["_sis_id_cache"])[2].partition("/output/")[2]


def _pickled_job(job: Path) -> bytes:
    """Return the pickle in a job's `job.save`, which may lie in its archive."""
    if os.path.isfile(job / "job.save"):
        with gzip.open(job / "job.save") as file:
            return read_up_to_limit(file)
    with gzip.open(job / "finished.tar.gz") as file:  # where a cleaned-up job keeps it
        start = io.BytesIO(read_up_to_limit(file))
    with tarfile.open(fileobj=start, mode="r:") as archive:
        member = next(member for member in archive if member.name in ("job.save", "./job.save"))
        return read_up_to_limit(gzip.GzipFile(fileobj=archive.extractfile(member)))


def _follow(content: bytes) -> tuple[Opaque | None, Opaque]:
    """Return our entry of format 4, if there is one, and the job."""
    entry = None
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}
    for code, argument, _ in pickletools.genops(content):
        if code.name == "MARK":
            marks.append(len(stack))
        elif code.name == "MEMOIZE":
            memo[len(memo)] = stack[-1]
        elif code.name.endswith("PUT"):
            memo[argument] = stack[-1]
        elif code.name.endswith("GET"):
            stack.append(memo[argument])
        elif code.name == "POP" and not memo:
            entry = stack.pop()
        elif code.name != "STOP" and (code.stack_before or code.stack_after):
            operands = _take_operands(code.stack_before, stack, marks)
            if code.stack_after:
                stack.append(_result(code.name, argument, operands))
    return entry, stack[-1]


def _take_operands(takes: list[Any], stack: list[Any], marks: list[int]) -> list[Any]:
    """Pop what an instruction `takes`. With a mark among that, it takes all above the mark too."""
    if pickletools.markobject in takes:
        first = marks.pop() - takes.index(pickletools.markobject)
    else:
        first = len(stack) - len(takes)
    operands = stack[first:]
    del stack[first:]
    return operands


def _result(instruction: str, argument: object, operands: list[Any]) -> object:
    """Return what an instruction leaves on the stack: plain data, or else an `Opaque`."""
    if instruction.startswith(("SETITEM", "APPEND", "ADDITEMS", "BUILD")):
        _fill(instruction, operands[0], operands[1:])
        return operands[0]
    if "TUPLE" in instruction:
        return tuple(operands)
    if instruction == "EMPTY_DICT":
        return {}
    if instruction in ("EMPTY_LIST", "EMPTY_SET"):
        return []
    if instruction in _CONSTANTS:
        return _CONSTANTS[instruction]
    if argument is not None:
        return argument
    return Opaque(operands)


def _fill(instruction: str, target: object, parts: list[Any]) -> None:
    """Add entries to a dict, items to a list, or the state to an object."""
    if isinstance(target, dict):
        target.update(pair for pair in zip(parts[::2], parts[1::2]) if isinstance(pair[0], str))
    elif isinstance(target, list):
        target += parts
    elif isinstance(target, Opaque) and instruction == "BUILD":
        target.state = parts[0]
