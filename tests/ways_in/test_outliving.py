"""A running job outlives the package: no import of ours fails a call of the user's."""

import ast
import shutil

import pytest
from support import NEW, PACKAGE, passed, ranks

from returnn_dist_compat.hooking import registry
from returnn_dist_compat.sisyphus import package_copy

PROGRAM = """
import os, shutil, sys
sys.path.append("recipe"); import returnn_dist_compat; sys.path.pop()
exec(sys.argv[1])
exec(sys.argv[2])
import returnn.torch.distributed, returnn_group, numpy, torch
returnn_group.start("cpu", {"backend": "gloo"})
returnn_group.check_collectives()
torch.save(torch.ones(3), "plain.pt"), torch.save(numpy.float64(1), "numpy.pt")
assert torch.load("plain.pt").sum() == 3
try:
    print("HAS LOADED", torch.load("numpy.pt"))
except __import__("pickle").UnpicklingError:
    pass
returnn_group.finish()
"""
EVENTS = {
    "the link is removed": "os.unlink('recipe/returnn_dist_compat')",
    "it is uninstalled": "shutil.rmtree('clone')",
    "it is updated": (
        "for path in __import__('pathlib').Path('clone').rglob('*.py'): path.write_text('1 / 0')"
    ),
}
MOMENTS = {
    "before RETURNN is imported": "",
    "before its group's module": "import returnn",
    "after all imports": "import returnn.torch.distributed",
}


@pytest.mark.torch
@pytest.mark.parametrize(
    "moment, event",
    [
        ("before RETURNN is imported", "it is uninstalled"),
        *(("before its group's module", event) for event in EVENTS),
        ("after all imports", "it is updated"),
    ],
)
def test_a_job_goes_on_with_the_fixes_that_it_has(tmp_path, forked_bare_python, moment, event):
    shutil.copytree(PACKAGE, tmp_path / "clone", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "recipe").mkdir()
    (tmp_path / "recipe/returnn_dist_compat").symlink_to(tmp_path / "clone")
    command = [forked_bare_python, "-c", PROGRAM, MOMENTS[moment], EVENTS[event]]
    (result,) = passed(ranks(command, returnn=NEW, size=1, cwd=tmp_path))
    assert ("HAS LOADED" in result.output) == bool(MOMENTS[moment])
    keeps_all = event == "the link is removed" or moment == "after all imports"
    assert any("warning" in line for line in result.ours) != keeps_all
    assert "ZeroDivisionError" not in result.output


def late_imports(name):
    """Yield each function that imports from the package outside a `failing_open` block."""

    def search(node, function):
        if isinstance(node, ast.With) and "failing_open" in ast.dump(node.items[0]):
            return
        if isinstance(node, ast.ImportFrom) and node.level and function:
            yield function
        for child in ast.iter_child_nodes(node):
            is_function = isinstance(node, ast.FunctionDef)
            yield from search(child, function or (node.name if is_function else None))

    for function in search(ast.parse((PACKAGE / name).read_text("utf-8")), None):
        yield f"{name[:-3].replace('/', '.').replace('.__init__', '')}:{function}"


def test_each_late_import_of_a_job_is_one_that_may_fail():
    hooks = {hook for fix in registry.FIXES.values() for hook in fix.hooks.values()}
    found = {it for name in package_copy.sources_for_jobs() for it in late_imports(name)}
    assert found - hooks == {
        # The public functions, and the gate, which catches the error.
        *(f"__init__:{it}" for it in ("install", "uninstall", "__getattr__")),
        *(f"__init__:{it}" for it in ("_opens_the_gate", "_open_the_gate")),
        # The hook has loaded the same files.
        *("backend.constructor:construct", "backend.host:this_host"),
        *("sisyphus.manager:_add_entry", "sisyphus.manager:_verified_copy"),
        # Their callers catch the error.
        *(f"sisyphus.worker:{it}" for it in ("_hook", "_take_over_old_formats")),
        *(f"sisyphus.watching:{it}" for it in ("_changed", "_redirection", "_entry_for")),
        *(f"sisyphus.hashes.keeping:{it}" for it in ("_keep_python", "_read_pins")),
        # It runs at the start of a process of its own.
        "sisyphus.nodes:_meet_the_other_nodes",
    }
