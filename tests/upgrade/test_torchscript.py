"""TorchScript's names on torch 2.16: on a real one, and with the names deleted from this torch."""

import json
import os
import re
from pathlib import Path

import pytest
from support import NEW, ROOT, failed, new_python, passed, python, run, torch_version
from support.training import NO_WORKERS, write_config

from returnn_dist_compat.upgrade.torchscript import HOMES

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
SKIPPED = {"RETURNN_DIST_COMPAT_SKIP": "torchscript"}
# A STAND-IN for torch 2.16, on an earlier one. torch's own code still looks for these names there.
DROP = f"import torch; [vars(torch.jit).pop(name, None) for name in {list(HOMES)}]\n"
SCRIPTED_MODEL = """
torch_distributed, num_epochs = None, 1

@torch.jit.script
def gate(x: torch.Tensor):
    return torch.tanh(x) * torch.sigmoid(x)

def get_model(*, _get=get_model, **_):
    model = _get()
    model[0].register_forward_hook(lambda module, given, result: gate(result))
    return model
"""


@pytest.fixture(params=["this torch", "NEW_PYTHON"])
def start(request, tmp_path):
    """Runs a script with the package, on a torch that lacks the names."""
    interpreter = python("-V")[0]
    code = DROP + "import runpy, sys; del sys.argv[0]; "
    if request.param == "NEW_PYTHON":
        interpreter = os.environ.get("NEW_PYTHON") or pytest.skip(
            "needs NEW_PYTHON, with torch 2.16"
        )
        code = f"import runpy, sys; del sys.argv[0]; sys.path.append({str(ROOT)!r}); "
    code += "import returnn_dist_compat; runpy.run_path(sys.argv[0], run_name='__main__')"

    def call(*arguments, env=None, cwd=tmp_path):
        return run([interpreter, "-B", "-c", code, *arguments], env, NEW, cwd=cwd)

    return call


def test_each_name_gives_the_numbers_of_torch_2_13_and_a_loop_exports_for_any_length(start):
    program = PROGRAMS / "scripted.py"
    failed(start(program, env=SKIPPED), "cannot import name 'script' from 'torch.jit'")
    result = passed(start(program))
    numbers = json.loads(re.search("NUMBERS (.*)", result.output)[1])
    assert result.acted.count("torchscript") == 1
    assert numbers.pop("script_method") == pytest.approx([0.79415077, 0.82380354], abs=1e-6)
    assert list(numbers.values()) == [pytest.approx([0.92050111, 0.93309850], abs=1e-6)] * len(
        numbers
    )


def test_a_config_with_a_scripted_function_trains_to_the_weights_of_an_eager_one(start, tmp_path):
    def train(name, code, env=None):
        config = write_config(tmp_path / name, extra=NO_WORKERS + code)
        return start(ROOT / ".cache/returnn" / NEW / "rnn.py", config, env=env, cwd=config.parent)

    log = failed(train("stock", SCRIPTED_MODEL, SKIPPED), "has no attribute 'script'").output
    (tmp_path / "log").write_text(log)
    explained = run(new_python("-m", "returnn_dist_compat", "explain", tmp_path / "log")).output
    assert "`torchscript`" in explained
    assert "has not helped" not in explained

    import torch

    assert passed(train("scripted", SCRIPTED_MODEL)).acted == ["torchscript"]
    passed(train("eager", SCRIPTED_MODEL.replace("@torch.jit.script", "")))
    weights = [
        torch.load(tmp_path / name / "models/epoch.001.pt") for name in ("scripted", "eager")
    ]
    torch.testing.assert_close(weights[0]["model"], weights[1]["model"], atol=1e-4, rtol=0)


def test_another_program_does_not_get_the_names(start, tmp_path):
    (tmp_path / "other.py").write_text("import torch; torch.jit.script")
    failed(start("other.py"), "has no attribute 'script'")


@pytest.mark.skipif(torch_version() >= (2, 16), reason="this torch has dropped the names")
def test_a_torch_that_has_the_names_is_left_alone():
    code = "import returnn, torch; torch.jit.script; assert '__getattr__' not in vars(torch.jit)"
    assert passed(run(python(code), returnn=NEW)).ours == []
