"""What a config or a recipe calls itself.

tests/sisyphus/test_workers.py has the same in real workers.
"""

import importlib.util
import os
from pathlib import Path

import pytest
from support import (
    NEW,
    ROOT,
    STOCK,
    failed,
    new_python,
    passed,
    python,
    release,
    run,
    torch_version,
)
from support.training import write_config

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
strict = pytest.mark.skipif(torch_version() < (2, 6), reason="this torch loads any file")
CHECKPOINT = ROOT / "tests/data/torch-2.5.1-numpy-1/models/epoch.001.pt"
IN_RETURNN = "import argparse, numpy, returnn, torch\n"


@strict
@pytest.mark.parametrize(
    "load", ["torch.load", "from torch import load; load", "torch.serialization.load"]
)
def test_numpy_values_load_in_a_returnn_process_and_in_no_other(load):
    call = f"{load}({str(CHECKPOINT)!r})"
    skipped = {"RETURNN_DIST_COMPAT_SKIP": "recipe_loads"}
    failed(run(python(IN_RETURNN + call), skipped, NEW), "Weights only load failed")
    failed(run(python(f"import torch\n{call}"), returnn=NEW), "Weights only load failed")
    assert passed(run(python(IN_RETURNN + call), returnn=NEW)).acted == ["recipe_loads"]


@strict
@pytest.mark.parametrize(
    "value, options, error",
    [
        ("argparse.FileType()", "", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"),
        ("numpy.array([None, 1])", "", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"),
        ("numpy.float64(1)", "weights_only=True", "Weights only load failed"),
    ],
)
def test_all_else_stays_refused(value, options, error):
    failed(
        run(
            python(f"{IN_RETURNN}torch.save({value}, 'a'); torch.load('a', {options})"), returnn=NEW
        ),
        error,
    )


OWN_EXPORTER = """
def export(*args, **kwargs):
    torch.onnx.export(*args, **{**kwargs, "dynamo": False})

def get_model(*, _get=get_model, **_):
    model = _get()
    blocks = lambda: model[2].bias[:4].view(1, 2, 2)
    fold = lambda: torch.nn.functional.fold(blocks(), (1, 4), (1, 2), stride=2)  # opset 18
    model.register_forward_hook(lambda module, given, result: result * fold().sum())
    return model
"""


@pytest.mark.skipif(
    torch_version() < (2, 9), reason="this torch has the earlier exporter by default"
)
@pytest.mark.skipif(not importlib.util.find_spec("onnx"), reason="needs onnx")
def test_a_config_that_has_chosen_its_exporter_gets_the_graph_of_stock(tmp_path):
    import onnx
    import torch

    torch.save(
        {**torch.load(CHECKPOINT, weights_only=False), "effective_learning_rate": 0.1},
        tmp_path / "plain.pt",
    )
    config = write_config(tmp_path, extra=(PROGRAMS / "forward_step.py").read_text() + OWN_EXPORTER)
    opsets = []
    for env in (STOCK, {}):
        passed(
            run(
                python(release(NEW) / "tools/torch_export_to_onnx.py", config, "plain.pt", "out"),
                env,
                cwd=tmp_path,
            )
        )
        opsets.append(onnx.load(tmp_path / "out").opset_import[0].version)
    assert opsets[0] == opsets[1] > 17


WITH_A_FUNCTION = """
from returnn.datasets.generating import CopyTaskDataset

class WithFunction(CopyTaskDataset):
    def __init__(self, function, **options):
        super().__init__(**options)
        self.function = function

def unchanged(value):
    return value

train = {**train, "class": WithFunction, "function": unchanged}
torch_distributed, torch_dataloader_opts, num_epochs = None, {"num_workers": 1}, 1
"""


@pytest.mark.parametrize("version", ["1.20231119.3753", "1.20231230.164342"])
def test_on_python_3_14_a_data_worker_still_has_the_configs_functions(tmp_path, version):
    interpreter = os.environ.get("NEW_PYTHON") or pytest.skip(
        "needs NEW_PYTHON, Python 3.14 with torch"
    )
    config = write_config(tmp_path, extra=WITH_A_FUNCTION)
    command = [interpreter, "-B", ROOT / "returnn_dist_compat/launch.py", config]
    skipped = {"RETURNN_DIST_COMPAT_SKIP": "forked_data_workers"}
    log = failed(run(command, skipped, version, cwd=tmp_path), "__returnn_config__").output
    passed(run(command, returnn=version, cwd=tmp_path))
    (tmp_path / "log").write_text(log)
    assert (
        "`forked_data_workers`"
        in run(new_python("-m", "returnn_dist_compat", "explain", tmp_path / "log")).output
    )
