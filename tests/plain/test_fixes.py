"""The list of fixes, and the variable that switches single ones off."""

import json

import pytest
from support import ALL, PACKAGE, STOCK, passed, python, run

from returnn_dist_compat import fixes
from returnn_dist_compat.cli.fixes import entries

FOR_ALL = {"any_program", "lightning_backend"}


def inactive(env):
    result = passed(run(python("-m", "returnn_dist_compat", "fixes", "--json"), env))
    listed = json.loads(result.output[result.output.index("[\n") :])
    assert all(fix["summary"] and isinstance(fix["active"], bool) for fix in listed) and listed[0]["name"] == "backend"
    return {fix["name"] for fix in listed if not fix["active"]}, result.ours


def test_each_file_is_a_fix_that_the_start_up_table_waits_for():
    files = {path.stem for path in (PACKAGE / "fixes").glob("[!_]*.py")}
    assert {entry.name: set(entry.waits_for) for entry in entries()} == {
        it: set(fixes.named(it).patches) for it in files
    }


def test_each_known_error_has_a_fix_or_else_advice():
    errors = fixes.known_errors()
    assert len(set(errors)) == len(errors) > 30 and all(bool(error.fix) != bool(error.advice) for error in errors)


@pytest.mark.parametrize(
    "env, off",
    [
        ({}, FOR_ALL),
        (ALL, set()),
        (
            {**ALL, "RETURNN_DIST_COMPAT_SKIP": " Backend, ONNX-export ,,any_program "},
            {"backend", "onnx_export", "any_program"},
        ),
        (STOCK, {entry.name for entry in entries()}),
    ],
)
def test_which_are_active(env, off):
    assert inactive(env) == (off, [])


def test_an_unknown_name_warns_once_and_lists_the_known_ones():
    off, (warning,) = inactive({"RETURNN_DIST_COMPAT_SKIP": "bakend,checkpoints"})
    assert off == FOR_ALL | {"checkpoints"} and "'bakend'" in warning
    assert all(entry.name in warning for entry in entries())


def test_the_plain_list_says_what_is_on():
    output = passed(run(python("-m", "returnn_dist_compat", "fixes"))).output
    assert output.startswith("on  backend ") and "\noff any_program " in output
