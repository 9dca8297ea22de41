"""Switching the package on and off, and what it does to an interpreter that never trains."""

from pathlib import Path

import pytest
from support import (
    NO_CPU_BACKEND,
    OLD,
    ROOT,
    STOCK,
    TESTS,
    failed,
    new_python,
    passed,
    python,
    ranks,
    run,
    torch_version,
)

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch


def test_a_start_loads_one_file_of_ours_and_prints_nothing():
    code = (
        "import sys; print(*sorted(name for name in sys.modules if "
        "name.startswith(('returnn', 'torch'))))"
    )
    assert passed(run(new_python(code))).output == "returnn_dist_compat\n"


def test_the_import_needs_no_module_beyond_those_of_a_bare_start():
    code = PROGRAMS / "bare_import.py"
    command = new_python(code, ROOT)
    assert passed(run([command[0], "-S", *command[1:]])).output == "returnn_dist_compat True\n"


@pytest.mark.parametrize(
    "value, on",
    [
        ("", True),
        ("1", True),
        (" On ", True),
        ("ALL", True),
        ("0", False),
        (" OFF", False),
        ("false", False),
    ],
)
def test_the_variable_as_people_type_it(value, on):
    code = "import returnn_dist_compat as it; it.install(); print(it.is_installed())"
    assert passed(run(new_python(code), {"RETURNN_DIST_COMPAT": value})).output == f"{on}\n"


def test_an_unknown_value_warns_once_even_where_warnings_are_errors():
    code = "import returnn_dist_compat as it; it.install(); assert it.is_installed()"
    result = passed(
        run(new_python(code), {"RETURNN_DIST_COMPAT": "maybe", "PYTHONWARNINGS": "error"})
    )
    assert len(result.ours) == 1
    assert "'maybe' is not one of 0, 1, all" in result.ours[0]


def test_install_and_uninstall_repeat_and_bring_back_the_very_same_objects():
    result = passed(ranks(python(PROGRAMS / "undo.py", "repeat"), returnn=OLD, size=1))[0]
    assert not any("cannot hook" in line for line in result.ours)


def test_switched_off_nothing_is_hooked_even_on_request():
    passed(run(python(PROGRAMS / "undo.py", "off"), STOCK, OLD))


@pytest.mark.parametrize(
    "way", ["reload", "two copies", "asking finder before", "asking finder behind", "copied spec"]
)
def test_the_finder_never_recurses_and_still_hooks(way):
    passed(run(new_python(PROGRAMS / "finders.py", way, ROOT), returnn=OLD))


@pytest.mark.skipif(torch_version() < (2, 6), reason="this torch needs no fix for checkpoints")
def test_a_fix_that_fails_is_taken_back_whole_and_the_others_stay():
    result = passed(
        run(
            python(PROGRAMS / "half_a_fix.py"),
            {"RETURNN_DIST_COMPAT_SKIP": "tool_checkpoints,recipe_loads"},
            OLD,
        )
    )
    (line,) = result.ours
    assert "for the fix `checkpoints`, so that fix is off" in line


def test_a_skipped_fix_is_off_and_the_others_act():
    command = python(TESTS / "support/shared/returnn_group.py", "gpu", {"backend": "nccl"})
    result = failed(ranks(command, {"RETURNN_DIST_COMPAT_SKIP": " Backend , "}, OLD), "Error")[0]
    assert result.ours == []
    assert NO_CPU_BACKEND in result.output or torch_version() == (2, 0)
    passed(
        ranks(
            python(TESTS / "backend/programs/data_worker.py"),
            {"RETURNN_DIST_COMPAT_SKIP": "backend"},
            OLD,
            size=1,
        )
    )


@pytest.fixture
def future_returnn(tmp_path):
    """A made-up RETURNN of the future, whose `torch/distributed.py` a test writes."""
    (tmp_path / "returnn/torch").mkdir(parents=True)
    for package in ("returnn", "returnn/torch"):
        (tmp_path / package / "__init__.py").touch()
    return tmp_path / "returnn/torch/distributed.py"


def test_a_returnn_without_the_seam_warns_once_for_each_fix_and_imports(future_returnn, tmp_path):
    future_returnn.write_text("answer = 42\n")
    code = """
        import importlib, returnn.torch.distributed as module
        assert importlib.reload(module).answer == 42
        assert type(module.__loader__).__name__ == "SourceFileLoader"
    """
    result = passed(run(new_python(code), cwd=tmp_path))
    assert all(
        "cannot hook this version of returnn.torch.distributed" in line for line in result.ours
    )
    assert [line.split("`")[1] for line in result.ours] == [
        "backend",
        "data_workers",
        "timeout",
        "launchers",
    ]


def test_an_import_error_is_not_hidden(future_returnn, tmp_path):
    future_returnn.write_text("import a_missing_module\n")
    result = run(new_python("import returnn.torch.distributed"), cwd=tmp_path)
    assert result.output.endswith("No module named 'a_missing_module'\n")
    assert not result.ours


def test_a_patch_laid_over_ours_stays_and_ours_stops_acting(future_returnn, tmp_path):
    future_returnn.write_text(
        "class DistributedContext:\n    def __init__(self): self.built = True\n"
    )
    code = PROGRAMS / "patch_over_ours.py"
    passed(run(new_python(code), returnn=tmp_path))


def test_a_script_that_is_no_tool_of_returnn_loads_no_fix_wherever_it_lies(tmp_path):
    for folder in ("pytorch_env/tools", "torch"):  # an empty torch will do
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "torch/__init__.py").touch()
    script = tmp_path / "pytorch_env/tools/torch_avg_checkpoints.py"
    script.write_text(
        "import sys, torch; print(*(name for name in sys.modules if name.startswith('returnn')))"
    )
    loaded = passed(run(new_python(script), {"PYTHONPATH": tmp_path})).output
    assert loaded.split() == ["returnn_dist_compat", "returnn_dist_compat._tools"]


@pytest.mark.parametrize(
    "code",
    [
        "sys.argv = []; import torch",
        "del sys.argv; import torch",
        "sys.argv = [None]; import torch",
        "assert len(set(sys.meta_path)) == len(sys.meta_path)",
    ],
)
def test_the_gate_does_not_trouble_any_program(tmp_path, code):
    (tmp_path / "torch.py").touch()  # an empty torch will do
    assert passed(run(new_python(f"import sys; {code}"), cwd=tmp_path)).output == ""
