"""The rules of the package's layout, read from its source."""

import ast
import importlib.util

from support import PACKAGE, new_python, passed, run

# Imports point down this list. The command line is a user of the package, and so stands above its
# `__init__`.
PARTS = (
    "__main__ launch cli rescue sisyphus __init__ upgrade any_program backend cluster "
    "hooking _tools _bootstrap"
).split()
MAY_USE_PRIVATE_TORCH = {
    "backend/accelerator.py",
    "backend/torch_internals.py",
    "any_program/torch_internals.py",
    "any_program/functional.py",
    "any_program/reductions.py",
    "any_program/state.py",
    "upgrade/checkpoints.py",
    "upgrade/safe_loading.py",
}
FILES = {
    path.relative_to(PACKAGE).as_posix(): ast.parse(path.read_text("utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def relative_imports(file):
    package = ".".join(["top", *file.split("/")[:-1]])
    for node in ast.walk(FILES[file]):
        if isinstance(node, ast.ImportFrom) and node.level:
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from ((module, alias.name) for alias in node.names)


def imported_parts(file):
    for module, name in relative_imports(file):
        part = f"{module}.{name}".split(".")[1]
        yield part if part in PARTS else "__init__"


def test_imports_point_down():
    edges = {(file, part) for file in FILES for part in imported_parts(file)}
    assert ("any_program/plan.py", "backend") in edges
    upward = {
        (file, to)
        for file, to in edges
        if PARTS.index(to) < PARTS.index(file.split("/")[0].replace(".py", ""))
    }
    assert upward == set()


def test_private_names_of_torch_stay_in_their_files():
    def is_private(node):
        if isinstance(node, ast.ImportFrom):
            return str(node.module).startswith("torch._") or "distributed_c10d" in [
                it.name for it in node.names
            ]
        is_torchs = isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in (
            "torch",
            "dist",
            "group",
        )
        return is_torchs and (
            node.attr == "distributed_c10d" or node.attr[0] == "_" != node.attr[1]
        )

    assert {
        file for file, tree in FILES.items() if any(map(is_private, ast.walk(tree)))
    } == MAY_USE_PRIVATE_TORCH


def imported_files(file):
    """Also those inside a function. A package's `__init__` counts only for its own names."""
    for module, name in relative_imports(file):
        path = "/".join(module.split(".")[1:])
        candidates = (f"{path}/{name}.py", f"{path}/{name}/__init__.py", f"{path}.py")
        yield from [it.lstrip("/") for it in candidates if it.lstrip("/") in FILES][:1]


def test_no_files_import_each_other_in_a_circle():
    left = {file: set(imported_files(file)) for file in FILES}
    assert "cluster/probes.py" in left["cluster/preflight.py"]
    while leaves := [file for file, imported in left.items() if imported.isdisjoint(left)]:
        for file in leaves:
            del left[file]
    assert list(left) == []


def test_all_but_the_groups_can_be_imported_with_the_standard_library_alone():
    names = [file[:-3].replace("/", ".").replace(".__init__", "") for file in FILES if "/" in file]
    names = [
        name
        for name in names
        if not name.startswith(
            ("any_program.", "backend.accelerator", "backend.group", "backend.torch_")
        )
    ]
    code = (
        "import importlib, sys; [importlib.import_module('returnn_dist_compat.' + name) for name "
        "in sys.argv[1:]]"
    )
    passed(run([*new_python("-S", "-c", code), *names], {"PYTHONPATH": PACKAGE.parent}))
