"""i6_core writes a config value as its `repr`. numpy 1 gave `0.1` there, and numpy 2 gives `np.float64(0.1)`.

We give the config the value that numpy 1 would have written. RETURNN runs the config's text through one function.
In the text that it gets, such a name becomes `(np.float64 if "np" in globals() else float)`. So the config's own
`np` wins wherever it comes from, the config gains no key, and its functions still work in a data worker.
"""

from __future__ import annotations

import ast
import re
from types import ModuleType
from typing import Any, Iterator, Mapping, NamedTuple

from ..core.errors import KnownError
from ..core.fix import Fix
from ..core.patching import Function, Patches

_NUMPY = '__import__("numpy")'
_PYTHON_TYPES = {
    r"float\d+|longdouble": "float",
    r"u?int\d+|u?longlong": "int",
    r"complex\d+|clongdouble": "complex",
    "str_": "str",
    "bytes_": "bytes",
}
_NUMPY_ONLY = ("datetime64", "timedelta64", "void")
_CONSTANTS = {"nan": 'float("nan")', "inf": 'float("inf")', "nanj": 'complex("nanj")', "infj": 'complex("infj")'}
_DTYPES = re.compile(r"(float|u?int|complex)\d+|c?longdouble")
# numpy shows the shape of an array that is empty.
_ARRAY = f"(lambda data, shape=None, **rest: {_NUMPY}.array(data, **rest).reshape(shape))"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class _Edit(NamedTuple):
    node: ast.expr
    name: str  # the global that it needs
    otherwise: str


def _patch(module: ModuleType, patches: Patches) -> None:
    if hasattr(module, "custom_exec"):
        patches.wrap(module, "custom_exec", _execute)


def _execute(original: Function, source: str, source_filename: str, user_ns: Any, user_global_ns: Any) -> object:
    return original(with_plain_values(source, source_filename, user_ns), source_filename, user_ns, user_global_ns)


def with_plain_values(source: str, filename: str, defined: Mapping[str, object]) -> str:
    """Every line keeps its number."""
    if not re.search(r"\b(np\s*\.|array\s*\(|dtype\s*\()", source):
        return source
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return source  # for RETURNN to report
    own = {*defined, *_names_bound_in(tree)}
    lines = source.encode().splitlines(keepends=True)
    edits = sorted(_edits(tree, own, frozenset(defined), filename), key=lambda it: (it.node.lineno, it.node.col_offset))
    for node, name, otherwise in reversed(edits):
        line = lines[node.lineno - 1]
        word = line[node.col_offset : node.end_col_offset].decode()
        choice = f'({word} if "{name}" in globals() else {otherwise})'
        lines[node.lineno - 1] = line[: node.col_offset] + choice.encode() + line[node.end_col_offset :]
    return b"".join(lines).decode()


def _edits(node: ast.AST, own: set[str], visible: frozenset[str], filename: str) -> Iterator[_Edit]:
    """`own` are the config's global names, and `visible` those that are certain to be defined at `node`."""
    if isinstance(node, _FUNCTIONS):  # it runs later, and may be compiled, so it changes only if it has to
        visible |= own | _names_bound_in(node)
    elif isinstance(node, (ast.ClassDef, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)):
        visible |= _names_bound_in(node)
    edits = list(_edits_of_repr(node, own, filename))
    yield from (it for it in edits if it.name not in visible and it.node.lineno == it.node.end_lineno)
    if not isinstance(node, ast.JoinedStr):  # before Python 3.12, nodes in an f-string have no true position
        for child in ast.iter_child_nodes(node):
            yield from _edits(child, own, visible, filename)


def _edits_of_repr(node: ast.AST, own: set[str], filename: str) -> Iterator[_Edit]:
    if isinstance(node, ast.Attribute) and _attribute_of_np(node) in ("True_", "False_"):
        yield _Edit(node, "np", node.attr.rstrip("_"))
    if not (isinstance(node, ast.Call) and node.args):
        return
    inside = [it for argument in (*node.args, *node.keywords) for it in ast.walk(argument)]
    names = [it for it in inside if isinstance(it, ast.Name)]
    is_literal = not any(isinstance(it, (ast.Call, ast.Attribute)) for it in inside)
    if not is_literal or not all(it.id in (*_CONSTANTS, "bool", "object") or _DTYPES.fullmatch(it.id) for it in names):
        return
    scalar, function = _attribute_of_np(node.func), getattr(node.func, "id", None)
    python_type = next((kind for pattern, kind in _PYTHON_TYPES.items() if re.fullmatch(pattern, scalar)), None)
    if python_type or scalar in _NUMPY_ONLY:
        yield _Edit(node.func, "np", python_type or f"{_NUMPY}.{scalar}")
    elif function == "dtype":
        yield _Edit(node.func, "dtype", f"{_NUMPY}.dtype")
    elif function == "array" and not any(isinstance(it, ast.Constant) and it.value is ... for it in inside):
        yield _Edit(node.func, "array", _ARRAY)
    elif function == "array" and "array" not in own:
        raise ValueError(
            f"{filename}, line {node.lineno}: numpy has shortened this array with `...` when the config was written, "
            "so its values are lost. Give the config a list in its place."
        )
    else:
        return
    for name in names:
        if name.id not in ("bool", "object"):
            yield _Edit(name, name.id, _CONSTANTS.get(name.id, f"{_NUMPY}.{name.id}"))


def _attribute_of_np(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "np" else ""


def _names_bound_in(scope: ast.AST) -> set[str]:
    names = set()
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.Lambda):
            names |= _names_bound_in(node)
    return names


FIX = Fix(
    summary="Loads a config that holds numpy's `repr`, such as `np.float64(0.1)`, with the values that numpy 1 wrote.",
    needed_by="any RETURNN and MiniReturnn, for a config that a Sisyphus manager with numpy 2 wrote",
    patches={"returnn.util.basic": _patch},
    cures=(
        KnownError(
            ("name 'np' is not defined", "name 'array' is not defined"),
            "numpy values in the config",
            raised_in=r"config[^/\n]*$|^$",
        ),
    ),
)
