"""The rules of the package's layout, read from its source."""

import ast
import importlib.util

import pytest
from support import PACKAGE, passed, python, run

# Imports point down this list. The command line is a user of the package, and so stands above its `__init__`.
PARTS = ["__main__", "launch", "cli", "__init__", "fixes", "sisyphus", "groups", "gloo", "cluster", "core"]
MAY_USE_PRIVATE_TORCH = {
    "groups/c10d.py",
    "gloo/functional.py",
    "gloo/handle.py",
    "gloo/ordering.py",
    "core/checkpoints.py",
}
FILES = {path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def imported_parts(file):
    package = ".".join(["top", *file.split("/")[:-1]])
    for node in ast.walk(FILES[file]):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                part = f"{module}.{alias.name}".split(".")[1]
                yield part if part in PARTS else "__init__"


def test_imports_point_down():
    edges = {(file, part) for file in FILES for part in imported_parts(file)}
    assert ("groups/plan.py", "core") in edges
    upward = {(file, to) for file, to in edges if PARTS.index(to) < PARTS.index(file.split("/")[0].replace(".py", ""))}
    assert upward == set()


def test_private_names_of_torch_stay_in_their_files():
    def is_private(node):
        if isinstance(node, ast.ImportFrom):
            return str(node.module).startswith("torch._") or "distributed_c10d" in [it.name for it in node.names]
        is_torchs = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in ("torch", "dist", "group")
        return is_torchs and (node.attr == "distributed_c10d" or node.attr[0] == "_" != node.attr[1])

    assert {file for file, tree in FILES.items() if any(map(is_private, ast.walk(tree)))} == MAY_USE_PRIVATE_TORCH


@pytest.mark.parametrize("word", ["_getframe", "co_names", "co_consts", "f_locals", "f_globals", "getsource"])
def test_nothing_is_decided_from_other_peoples_code(word):
    assert not [file for file in FILES if word in (PACKAGE / file).read_text("utf-8")]


def test_all_but_the_groups_can_be_imported_with_the_standard_library_alone():
    names = [file[:-3].replace("/", ".").replace(".__init__", "") for file in FILES if "/" in file]
    names = [name for name in names if not name.startswith(("groups", "gloo"))]
    code = "import importlib, sys; [importlib.import_module('returnn_dist_compat.' + name) for name in sys.argv[1:]]"
    passed(run([*python("-S", "-c", code), *names], {"PYTHONPATH": PACKAGE.parent}))
