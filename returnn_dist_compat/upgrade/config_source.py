"""Give a config's text the values that numpy 1 would have written, where numpy 2 wrote its `repr`.

Such a name becomes `(np.float64 if "np" in globals() else float)`. So the config's own `np` wins
wherever it comes from, the config gains no key, its functions still work in a data worker, and
every line keeps its number.
"""

from __future__ import annotations

import ast
import builtins
import re
from typing import Container, Iterable, Iterator, NamedTuple

from ..hooking.report import tagged
from .numpy_reprs import PLAIN_NP

_NUMPY = '__import__("numpy")'
_NUMPY_ONLY = ("datetime64", "timedelta64", "void")
_CONSTANTS = {
    "nan": 'float("nan")',
    "inf": 'float("inf")',
    "nanj": 'complex("nanj")',
    "infj": 'complex("infj")',
}
_DTYPES = re.compile(r"(float|u?int|complex)\d+|c?longdouble")
# numpy shows the shape of an array that is empty.
_ARRAY = f"(lambda data, shape=None, **rest: {_NUMPY}.array(data, **rest).reshape(shape))"
_RAISE = "(lambda *_, **__: (_ for _ in ()).throw(ValueError({!r})))"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_SCOPES = (ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CATCH_A_NAME_ERROR = {"NameError", "Exception", "BaseException"}


class _Edit(NamedTuple):
    node: ast.expr
    name: str  # the global that it needs
    otherwise: str  # the expression to use without that global


class _Place(NamedTuple):
    """A node, and what the config has said on the way to it."""

    node: ast.AST
    local_names: frozenset[str] = frozenset()
    key: str = ""  # such as `train['mean']`
    is_in_function: bool = False


class ConfigSource:
    """A config's text, and the places in it that hold numpy's `repr`."""

    def __init__(self, source: str, filename: str, defined: Iterable[str]) -> None:
        self._source = source
        self._filename = filename
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):  # for RETURNN to run, or to report
            tree = ast.Module([], [])
        self._own = _names_bound_in(tree)
        self._edits: list[_Edit] = []
        certain = {*defined, *vars(builtins)}  # the names that the statement at hand will have
        for statement in tree.body:
            self._edits += self._edits_in(statement, certain)
            if isinstance(statement, (ast.Import, ast.ImportFrom, ast.Assign)):
                certain.update(_names_bound_in(statement))

    def readable(self) -> str:
        """Return the text to run. It is the same where the config needs nothing of ours."""
        lines = self._source.encode().splitlines(keepends=True)
        by_line: dict[int, list[_Edit]] = {}
        for edit in self._edits:
            by_line.setdefault(edit.node.lineno - 1, []).append(edit)
        for index, edits in by_line.items():
            lines[index] = _edited(lines[index], edits)
        return b"".join(lines).decode()

    def has_supplied_a_name(self, names: Container[str]) -> bool:
        """Say whether a value has needed us, given the names that the config has ended up with."""
        return any(edit.name not in names or edit.name in self._own for edit in self._edits)

    def _edits_in(self, statement: ast.stmt, certain: set[str]) -> Iterator[_Edit]:
        """Yield the edits for names that a statement may lack. It has those in `certain`."""
        waiting = [_Place(statement)]  # a sum of a thousand terms is too deep for recursion
        while waiting:
            place = waiting.pop()
            waiting += _places_in(place)
            for edit in self._edits_of_repr(place):
                if edit.name in certain or edit.name in place.local_names:
                    continue
                if place.is_in_function and not self._own.isdisjoint({edit.name, "*"}):
                    continue  # the config has that name by the time of the call
                if edit.node.lineno == edit.node.end_lineno:
                    yield edit

    def _edits_of_repr(self, place: _Place) -> Iterator[_Edit]:
        """Yield the edits for one node, if it looks like the `repr` of a numpy value."""
        node = place.node
        if isinstance(node, ast.Attribute) and _attribute_of_np(node) in ("True_", "False_"):
            yield _Edit(node, "np", node.attr.rstrip("_"))
        if not isinstance(node, ast.Call) or not node.args:
            return
        edit = _edit_of_function(node.func)
        if edit is None:
            return
        inside: list[ast.AST] = []
        for argument in (*node.args, *node.keywords):
            inside += ast.walk(argument)
        names = [it for it in inside if isinstance(it, ast.Name) and it.id not in vars(builtins)]
        if any(isinstance(part, (ast.Call, ast.Attribute)) for part in inside):
            return
        if not all(name.id in _CONSTANTS or _DTYPES.fullmatch(name.id) for name in names):
            return
        if edit.name == "array" and (loss := _loss_in(inside)):
            edit = edit._replace(otherwise=_RAISE.format(self._refusal(place, edit, *loss)))
        yield edit
        for name in names:
            yield _Edit(name, name.id, _CONSTANTS.get(name.id, f"{_NUMPY}.{name.id}"))

    def _refusal(self, place: _Place, edit: _Edit, tag: str, loss: str) -> str:
        """Return the error for an array whose `repr` has lost some of its values."""
        what = f"`{place.key}`" if place.key else "this line"
        return tagged(
            tag,
            f"{self._filename}, line {edit.node.lineno}: {what} holds the `repr` of a numpy array, "
            f"{loss}. Give the config `.tolist()` of the array. That changes the hash.",
        )


def _edited(line: bytes, edits: list[_Edit]) -> bytes:
    """Return a line in which each edited name falls back to our expression."""
    parts = []
    position = 0
    for node, name, otherwise in sorted(edits, key=lambda edit: edit.node.col_offset):
        word = line[node.col_offset : node.end_col_offset].decode()
        choice = f'({word} if "{name}" in globals() else {otherwise})'
        parts += [line[position : node.col_offset], choice.encode()]
        position = node.col_offset + len(word.encode())
    return b"".join([*parts, line[position:]])


def _places_in(place: _Place) -> list[_Place]:
    """Return the parts of a node that may be edited."""
    node = place.node
    if isinstance(node, ast.JoinedStr):  # before Python 3.12, its parts have no true position
        return []
    if isinstance(node, (*_FUNCTIONS, *_SCOPES)):
        place = place._replace(local_names=place.local_names | _names_bound_in(node))
    if isinstance(node, _FUNCTIONS):
        place = place._replace(is_in_function=True)
    if isinstance(node, ast.Assign):
        place = place._replace(key=getattr(node.targets[0], "id", place.key))
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Try) and any(map(_catches_a_name_error, node.handlers)):
        children = children[len(node.body) :]  # the config has its own answer to the error
    keys: dict[ast.AST, str] = {}
    if isinstance(node, ast.Dict):
        for key, value in zip(node.keys, node.values):
            if isinstance(key, ast.Constant):
                keys[value] = f"{place.key}[{key.value!r}]"
    return [place._replace(node=child, key=keys.get(child, place.key)) for child in children]


def _catches_a_name_error(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    return any(getattr(node, "id", None) in _CATCH_A_NAME_ERROR for node in ast.walk(handler.type))


def _edit_of_function(function: ast.expr) -> _Edit | None:
    """Return the edit for the callee in a `repr`, such as `np.float64` or `array`."""
    scalar = _attribute_of_np(function)
    plain_type = vars(PLAIN_NP).get(scalar)
    if isinstance(plain_type, type):
        return _Edit(function, "np", plain_type.__name__)
    if scalar in _NUMPY_ONLY:
        return _Edit(function, "np", f"{_NUMPY}.{scalar}")
    name = getattr(function, "id", None)
    if name == "dtype":
        return _Edit(function, name, f"{_NUMPY}.dtype")
    if name == "array":
        return _Edit(function, name, _ARRAY)
    return None


def _loss_in(array: list[ast.AST]) -> tuple[str, str] | None:
    """Return our error's tag and the reason, if an array's `repr` may have lost something."""
    values = [node.value for node in array if isinstance(node, ast.Constant)]
    if any(value is ... for value in values):
        return "shortened-array", "and numpy has shortened this array with `...`"
    has_constants = any(getattr(node, "id", None) in _CONSTANTS for node in array)
    if has_constants or any(isinstance(value, (float, complex)) for value in values):
        return "rounded-array", "in which numpy rounds the floats"
    return None


def _attribute_of_np(node: ast.AST) -> str:
    """Return `x` for the expression `np.x`, and "" for any other."""
    if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "np":
        return node.attr
    return ""


def _names_bound_in(scope: ast.AST) -> set[str]:
    """Return the names that a scope defines itself, without those of inner functions."""
    names = set()
    waiting = list(ast.iter_child_nodes(scope))
    for node in waiting:
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.Lambda):
            waiting += ast.iter_child_nodes(node)
    return names
