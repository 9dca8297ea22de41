"""An ONNX export against true stock: its result, and how often the model's `forward` runs."""

import importlib.util
import os
import re
from pathlib import Path

import pytest
from support import NEW, ROOT, passed, python, release, run, torch_version

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = [
    pytest.mark.torch,
    pytest.mark.skipif(torch_version() < (2, 9), reason="this torch has only the earlier exporter"),
    pytest.mark.skipif(not importlib.util.find_spec("onnx"), reason="needs onnx"),
]
PROGRAM = PROGRAMS / "counted_export.py"
ONNXSCRIPT = ROOT / ".cache/onnxscript"  # outside .venv, as old environments lack it


@pytest.fixture
def export(forked_bare_python):
    def call(model, is_stock=False, options=None, has_onnxscript=False, env=None):
        assert ONNXSCRIPT.is_dir(), "onnxscript is missing. `make test` fetches it."
        path = os.pathsep.join(map(str, [release(NEW), *[ONNXSCRIPT] * has_onnxscript]))
        interpreter = forked_bare_python if is_stock else python("-V")[0]
        command = [interpreter, PROGRAM, model, repr(options or {})]
        result = passed(run(command, {"PYTHONPATH": path, **(env or {})}))
        return re.search("RESULT (.*)", result.output)[1], result

    return call


def test_where_the_new_exporter_cannot_start_the_model_runs_as_often_as_for_the_old_one(export):
    assert export("Plain", is_stock=True)[0] == "ModuleNotFoundError after 0 calls"
    outcome, result = export("Plain")
    assert outcome == export("Plain", is_stock=True, options={"dynamo": False})[0]
    assert outcome.startswith("[-2.0, -2.0, -2.0]")
    assert result.acted == ["onnx_export"]


def test_a_model_that_the_new_exporter_refuses_fails_as_on_stock_and_the_way_out_works(export):
    outcome, result = export("Branching", has_onnxscript=True)
    assert outcome == export("Branching", is_stock=True, has_onnxscript=True)[0]
    assert outcome.startswith("TorchExportError")
    assert "OLD_ONNX=1" in result.ours[0]
    chosen = export("Branching", has_onnxscript=True, env={"RETURNN_DIST_COMPAT_OLD_ONNX": 1})
    assert chosen[0] == "[-2.0, -2.0, -2.0] after 1 calls"  # the branch that the example takes
