"""What a config's syntax tree says for certain, without running any of it."""

from __future__ import annotations

import ast
from typing import Iterator, Sequence

from .variables import RANK_VARIABLES

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


def parse(source: str | bytes) -> ast.Module:
    """Return the tree. It is empty for a text that is no Python, which RETURNN reports itself."""
    try:
        return ast.parse(source.strip())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.Module([], [])


def is_distributed(tree: ast.Module) -> bool:
    """Say whether the top level leaves `torch_distributed` with a dict for certain."""
    return _is_a_dict("torch_distributed", tree.body)


def _is_a_dict(name: str, statements: Sequence[ast.stmt]) -> bool:
    """Say whether the last statement that binds the name gives it a dict for certain."""
    for index in reversed(range(len(statements))):
        if not any(_binds(node, name) for node in ast.walk(statements[index])):
            continue
        value = _assigned(name, statements[index])
        if isinstance(value, ast.Name):
            return _is_a_dict(value.id, statements[:index])
        if isinstance(value, ast.Call):
            return getattr(value.func, "id", None) == "dict"
        return isinstance(value, (ast.Dict, ast.DictComp))
    return False


def _binds(node: ast.AST, name: str) -> bool:
    """Say whether a node assigns, imports or deletes the name."""
    if isinstance(node, ast.alias):
        return name in (node.name, node.asname)
    return isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)


def _assigned(name: str, statement: ast.stmt) -> ast.expr | None:
    """Return what a plain assignment gives to the name, also as one of several."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value
    if not isinstance(statement, ast.Assign):
        return None
    for target in statement.targets:
        if isinstance(target, ast.Tuple) and isinstance(statement.value, ast.Tuple):
            pairs = list(zip(target.elts, statement.value.elts))
        else:
            pairs = [(target, statement.value)]
        for left, right in pairs:
            if _binds(left, name):
                return right
    return None


def sets_its_rank(tree: ast.AST) -> bool:
    """Say whether the code puts `RANK` into the environment itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store):
            if _is_environ(node.value) and _text_of(node.slice) == "RANK":
                return True
        elif isinstance(node, ast.Call) and _method_of_environ(node) in ("setdefault", "update"):
            if any("RANK" in (_text_of(it), getattr(it, "arg", None)) for it in ast.walk(node)):
                return True
    return False


def read_while_loading(trees: Sequence[ast.Module]) -> list[str]:
    """Return the variables of a rank that these modules look up as they load."""
    found = set()
    for node in _run_while_loading(trees):
        if isinstance(node, ast.Subscript) and _is_environ(node.value):
            if isinstance(node.ctx, ast.Load):
                found.add(_text_of(node.slice))
        elif isinstance(node, ast.Compare) and _is_environ(node.comparators[0]):
            found.add(_text_of(node.left))
        elif isinstance(node, ast.Call) and node.args:
            if _method_of_environ(node) == "get" or _last_name(node.func) == "getenv":
                found.add(_text_of(node.args[0]))
    return [name for name in RANK_VARIABLES if name in found]


def _run_while_loading(trees: Sequence[ast.Module]) -> Iterator[ast.AST]:
    """Yield the code outside of functions, and that of the functions which it calls by name."""
    functions: dict[str, list[ast.AST]] = {}
    for tree in trees:
        for statement in tree.body:
            if isinstance(statement, ast.FunctionDef):
                functions.setdefault(statement.name, []).extend(statement.body)
    waiting: list[ast.AST] = list(trees)
    while waiting:
        node = waiting.pop()
        if isinstance(node, _FUNCTIONS):
            continue
        yield node
        waiting += ast.iter_child_nodes(node)
        if isinstance(node, ast.Call):
            waiting += functions.pop(_last_name(node.func), [])


def _last_name(node: ast.AST) -> str:
    """Return `c` for the expression `a.b.c`, and a plain name as it is."""
    if isinstance(node, ast.Attribute):
        return node.attr
    return getattr(node, "id", "")


def _is_environ(node: ast.AST) -> bool:
    return _last_name(node) == "environ"


def _method_of_environ(call: ast.Call) -> str:
    """Return `get` for a call of `os.environ.get`, and "" for any other object's method."""
    if isinstance(call.func, ast.Attribute) and _is_environ(call.func.value):
        return call.func.attr
    return ""


def _text_of(node: ast.AST) -> object:
    """Return the value of a constant, and None for any other expression."""
    if type(node).__name__ == "Index":  # Python 3.8 wraps a subscript
        node = node.value  # type: ignore[attr-defined]
    if isinstance(node, ast.Constant):
        return node.value
    return None
