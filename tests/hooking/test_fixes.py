"""The list of fixes, and the variable that switches single ones off."""

import importlib
import json
import re

import pytest
from support import ALL, PACKAGE, ROOT, STOCK, new_python, passed, run

from returnn_dist_compat.hooking.registry import FIXES
from returnn_dist_compat.rescue.known_errors import KNOWN_ERRORS

FOR_ALL = {"any_program", "lightning_backend"}


def inactive(env):
    result = passed(run(new_python("-m", "returnn_dist_compat", "fixes", "--json"), env))
    listed = json.loads(result.output[result.output.index("[\n") :])
    assert all(fix["summary"] and isinstance(fix["active"], bool) for fix in listed)
    assert listed[0]["name"] == "backend"
    return {fix["name"] for fix in listed if not fix["active"]}, result.ours


@pytest.mark.parametrize("name", FIXES)
def test_each_hook_exists_and_can_be_imported_without_what_it_patches(name):
    for hook in FIXES[name].hooks.values():
        file, function = hook.split(":")
        assert callable(getattr(importlib.import_module(f"returnn_dist_compat.{file}"), function))


def test_each_error_of_ours_has_a_tag_that_is_known():
    source = "".join(
        path.read_text("utf-8") for path in PACKAGE.rglob("*.py") if path.name != "known_errors.py"
    )
    known = set(
        re.findall(
            r"\[returnn_dist_compat:([\w-]+)\]",
            str([error.symptoms for error in KNOWN_ERRORS]),
        )
    )
    assert set(re.findall(r"""tagged\(\s*["']([\w-]+)""", source)) <= known
    assert len(known) > 12
    assert {tag for tag in known if not re.search(f"""["']{tag}["']""", source)} == set()


def test_the_list_tells_the_state_of_each_fix(tmp_path):
    (tmp_path / "returnn/util").mkdir(parents=True)
    (tmp_path / "returnn/util/basic.py").touch()
    (tmp_path / "returnn/learning_rate_control.py").touch()  # without what the fix patches
    (tmp_path / "returnn/__init__.py").write_text(
        "from . import learning_rate_control\nfrom .util import basic"
    )
    code = "import returnn, returnn_dist_compat.cli as cli; cli.main(['fixes', '--json'])"
    output = passed(
        run(new_python(code), {"RETURNN_DIST_COMPAT_SKIP": "timeout"}, cwd=tmp_path)
    ).output
    states = {
        fix["name"]: (fix["state"], fix["active"])
        for fix in json.loads(output[output.index("[\n") :])
    }
    assert [states[name] for name in ("timeout", "backend", "engine_name", "learning_rates")] == [
        ("off", False),
        ("waiting", True),
        ("applied", True),
        ("failed", False),
    ]


def test_each_known_error_has_a_fix_or_else_advice():
    assert len(KNOWN_ERRORS) > 30
    assert all(error.fix or error.advice for error in KNOWN_ERRORS)
    assert {error.fix for error in KNOWN_ERRORS} <= {"", *FIXES}


@pytest.mark.parametrize(
    "env, off",
    [
        ({}, FOR_ALL),
        (ALL, set()),
        (
            {**ALL, "RETURNN_DIST_COMPAT_SKIP": " Backend, ONNX-export ,,any_program "},
            {"backend", "onnx_export", "any_program"},
        ),
        (STOCK, set(FIXES)),
    ],
)
def test_which_are_active(env, off):
    assert inactive(env) == (off, [])


def test_an_unknown_name_warns_once_and_lists_the_known_ones():
    off, (warning,) = inactive({"RETURNN_DIST_COMPAT_SKIP": "bakend,checkpoints"})
    assert off == FOR_ALL | {"checkpoints"}
    assert "'bakend'" in warning
    assert all(name in warning for name in FIXES)


def test_the_plain_list_says_what_is_on():
    output = passed(run(new_python("-m", "returnn_dist_compat", "fixes"))).output
    assert output.startswith("on  backend ")
    assert "\noff any_program " in output


def test_each_fix_names_a_release_of_the_changelog():
    releases = re.findall(r"(?m)^## (\S+)", (ROOT / "CHANGELOG.md").read_text("utf-8"))
    assert {fix.since for fix in FIXES.values()} <= set(releases)
