"""Read from a recipe's source whether a task has a resume method. Nothing of it is executed."""

from __future__ import annotations

import ast
import functools
import os
from pathlib import Path
from typing import Iterator

from ..cluster import config_syntax
from ..sisyphus.files import read_text

_MOST_STEPS = 20  # through imports and base classes, which may form a circle


def can_resume(job: Path, job_id: str, task: str) -> bool | None:
    """Return None unless the class's `tasks` says so in plain words."""
    setups = [
        folder for folder in Path(os.path.abspath(job)).parents if (folder / "recipe").is_dir()
    ]
    module, _, name = job_id.partition(".")[0].rpartition("/")
    if not setups or not module:
        return None
    return _can_resume(setups[0], module.replace("/", "."), name, task, _MOST_STEPS)


@functools.lru_cache(None)
def _can_resume(setup: Path, module: str, name: str, task: str, steps: int) -> bool | None:
    """Look for the class `name` in a module, and in the module that it is imported from."""
    file = _file_of(setup, module)
    if file is None or not steps:
        return None
    tree = config_syntax.parse(read_text(file))
    classes = [it for it in ast.walk(tree) if isinstance(it, ast.ClassDef) and it.name == name]
    if not classes:
        package = module if file.name == "__init__.py" else module.rpartition(".")[0]
        origins = _origins(tree, package, name)
        answers = {_can_resume(setup, *origin, task, steps - 1) for origin in origins} - {None}
        return answers.pop() if len(answers) == 1 else None
    if len(classes) > 1:
        return None
    for method in classes[0].body:
        if isinstance(method, ast.FunctionDef) and method.name == "tasks":
            return _in_tasks(method, task)
    if len(classes[0].bases) != 1:
        return None
    return _can_resume(setup, module, _dotted_name(classes[0].bases[0]), task, steps - 1)


def _file_of(setup: Path, module: str) -> Path | None:
    """Return the source file of a module in a setup, without importing anything."""
    path = module.replace(".", "/")
    places = [f"{top}{path}{end}" for top in ("recipe/", "") for end in (".py", "/__init__.py")]
    return next((setup / place for place in places if (setup / place).is_file()), None)


def _origins(tree: ast.AST, package: str, name: str) -> Iterator[tuple[str, str]]:
    """Yield each module, and the name in it, that a name such as "hdf.DumpJob" may come from."""
    first, _, rest = name.partition(".")
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                if name.startswith(f"{alias.asname or alias.name}."):
                    yield alias.name, name[len(alias.asname or alias.name) + 1 :]
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[:1] if node.level else []
            source = ".".join(filter(None, [*above, node.module]))
            for alias in node.names:
                if alias.name == "*":
                    yield source, name
                elif (alias.asname or alias.name) == first:
                    yield (f"{source}.{alias.name}", rest) if rest else (source, alias.name)


def _dotted_name(node: ast.AST) -> str:
    """Return "a.b" for `a.b`. Any other expression gives a name that leads nowhere."""
    if isinstance(node, ast.Attribute):
        return f"{_dotted_name(node.value)}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else "?"


def _in_tasks(method: ast.FunctionDef, task: str) -> bool | None:
    """Return the answer on which all calls of `Task` agree that may make this task."""
    answers: set[bool | None] = set()
    for call in ast.walk(method):
        if not isinstance(call, ast.Call):
            continue
        called = _dotted_name(call.func).rpartition(".")[2]
        if called == "tasks":  # those of a base class
            answers.add(None)
        elif called == "Task":
            given = dict(zip(("start", "resume"), call.args))
            given.update((keyword.arg or "**", keyword.value) for keyword in call.keywords)
            start, resume = given.get("start"), given.get("resume", ast.Constant(None))
            if not isinstance(start, ast.Constant) or start.value == task:
                is_plain = isinstance(start, ast.Constant) and "**" not in given
                is_known = is_plain and isinstance(resume, ast.Constant)
                answers.add(ast.literal_eval(resume) is not None if is_known else None)
    return answers.pop() if len(answers) == 1 else None
