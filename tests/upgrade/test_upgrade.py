"""The jobs around a training, on published RETURNN releases with torch 2.6 or later and numpy 2."""

import importlib.util
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support import (
    NEW,
    OLD,
    PACKAGE,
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
from support.training import checkout, rnn, tensors, write_config

from returnn_dist_compat.rescue.logs import read_log

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.torch
EARLY = "1.20240129.140703"
SINGLE = "torch_distributed = None\n"
OLD_JOB = ROOT / "tests/data/torch-2.5.1-numpy-1"
CHECKPOINT = OLD_JOB / "models/epoch.001.pt"
NUMPY = tuple(map(int, np.__version__.split(".")[:2]))
needs_numpy_2 = pytest.mark.skipif(NUMPY < (2,), reason="needs numpy 2")
strict = pytest.mark.skipif(torch_version() < (2, 6), reason="this torch loads any file")


def without(fix):
    return {"RETURNN_DIST_COMPAT_SKIP": fix}


@pytest.mark.parametrize("version", [EARLY, NEW])
def test_a_config_with_numpys_reprs_trains_as_the_one_that_numpy_1_wrote(tmp_path, version):
    def train(name, rates, size, env=None):
        # The dataset's function is called in a data worker, if this RETURNN has them.
        extra = f"learning_rates = [{rates}]\nnum_epochs = {size}\n"
        extra += f"def train(_data=train): return {{**_data, 'minlen': {size}}}"
        config = write_config(tmp_path / name, extra=SINGLE + extra)
        return run(rnn(config), env, version, cwd=config.parent)

    failed(
        train("stock", "np.float64(0.01)", "np.int64(1)", without("numpy_in_configs")),
        "name 'np' is not defined",
    )
    assert passed(train("numpy 2", "np.float32(0.01)", "np.int64(1)")).acted == ["numpy_in_configs"]
    passed(train("numpy 1", "0.01", "1", STOCK))
    assert tensors(tmp_path / "numpy 2/models/epoch.001.pt") == tensors(
        tmp_path / "numpy 1/models/epoch.001.pt"
    )


@needs_numpy_2
def test_the_learning_rate_file_can_be_read_without_numpy(tmp_path):
    def written(env):
        passed(run(python(PROGRAMS / "write_rates.py"), env, EARLY, cwd=tmp_path))
        return eval(
            (tmp_path / "rates").read_text(),
            {"EpochData": dict, "nan": float("nan"), "inf": float("inf")},
        )

    with pytest.raises(NameError, match="name 'np' is not defined"):
        written(without("plain_learning_rates"))
    assert written({}) == {
        1: {"learningRate": 0.5, "error": {"dev": 0.1, "steps": 3, "train": float("inf")}}
    }


NO_FROMSTRING = "binary mode of fromstring"
if NUMPY >= (2, 6):
    NO_FROMSTRING = "fromstring() requires a non-empty 'sep' argument"


@pytest.mark.skipif(NUMPY < (2, 4), reason="needs numpy 2.4")
@pytest.mark.parametrize(
    "what, version, fix, error",
    [
        ("pickler", EARLY, "numpy_removals", "no attribute 'tostring'"),
        ("pickler", NEW, "numpy_removals", NO_FROMSTRING),
        ("features", OLD, "numpy_removals", "unexpected keyword argument 'newshape'"),
        ("enwik8", OLD, "numpy_removals", NO_FROMSTRING),
        ("rasr cache", OLD, "rasr_caches", "'array.array' object has no attribute 'tostring'"),
    ],
)
def test_what_numpy_and_python_have_removed(what, version, fix, error):
    command = python(PROGRAMS / "removed_from_numpy.py", what)
    log = failed(run(command, without(fix), version), error).output
    assert read_log(io.BytesIO(log.encode())).cause.error.fix == fix  # in this numpy's words
    assert passed(run(command, returnn=version)).acted == [fix]


@pytest.mark.skipif(NUMPY < (2, 3), reason="needs numpy 2.3")
def test_one_array_in_the_config_no_longer_kills_the_data_workers(tmp_path, forked_bare_python):
    config = write_config(
        tmp_path, extra=SINGLE + "import numpy\nprior = numpy.ones(3)\nnum_epochs = 1"
    )
    failed(
        run([forked_bare_python, *rnn(config)[1:]], returnn=OLD, cwd=tmp_path),
        "no attribute 'tostring'",
    )
    passed(run([forked_bare_python, PACKAGE / "launch.py", config], returnn=OLD, cwd=tmp_path))


@pytest.fixture(params=["installed", "launch.py", "by a link"])
def tool(request, tmp_path, forked_bare_python):
    """Runs a real tool, on a Python that has the package or through launch.py."""
    root = checkout(tmp_path / "a checkout", release(EARLY))

    def call(name, *arguments, env=None):
        script = root / "tools" / name
        if request.param == "by a link":
            script = Path(tempfile.mkdtemp(dir=tmp_path), "link.py")
            script.symlink_to(root / "tools" / name)
        start = (
            [forked_bare_python, PACKAGE / "launch.py", script]
            if request.param == "launch.py"
            else python(script)
        )
        return run([*start, *arguments], env, cwd=tmp_path)

    return call


@strict
def test_a_tool_reads_the_checkpoints_that_the_engine_can_and_no_others(tool, tmp_path):
    def average(checkpoint, env=None):
        return tool(
            "torch_avg_checkpoints.py",
            "--checkpoints",
            checkpoint,
            checkpoint,
            "--output_path",
            "mean.pt",
            env=env,
        )

    failed(average(CHECKPOINT, without("tool_checkpoints")), "Weights only load failed")
    passed(average(CHECKPOINT))
    assert tensors(tmp_path / "mean.pt") == tensors(CHECKPOINT)
    torch.save({"model": {}, "more": shutil.rmtree}, tmp_path / "bad.pt")
    failed(average("bad.pt"), "it needs shutil.rmtree")


@strict
def test_a_script_of_that_name_elsewhere_is_left_alone(tmp_path):
    tool = release(EARLY) / "tools/torch_avg_checkpoints.py"
    arguments = "--checkpoints", CHECKPOINT, "--output_path", "mean.pt"
    failed(run(python(Path(shutil.copy(tool, tmp_path)), *arguments)), "Weights only load failed")
    passed(run(new_python(tool, *arguments)))  # which meets torch at its import


@strict
@pytest.mark.skipif(
    not importlib.util.find_spec("onnxruntime"), reason="needs onnx and onnxruntime"
)
def test_the_export_gives_the_graph_of_torch_2_5_and_a_load_that_asks_to_be_strict_stays_so(
    tool, tmp_path
):
    import onnx
    import onnxruntime

    other = shutil.copy(CHECKPOINT, tmp_path / "other.pt")
    extra = (PROGRAMS / "forward_step.py").read_text()
    extra += "import pickle, pytest\nwith pytest.raises(pickle.UnpicklingError): "
    extra += f"torch.load({str(other)!r}, weights_only=True)"
    arguments = (
        "torch_export_to_onnx.py",
        write_config(tmp_path, extra=extra),
        CHECKPOINT,
        "model.onnx",
    )
    if torch_version() >= (2, 9):
        failed(tool(*arguments, env=without("onnx_export")), "onnxscript")
    passed(tool(*arguments))

    graph, of_torch_2_5 = (
        onnx.load(path) for path in (tmp_path / "model.onnx", OLD_JOB / "model.onnx")
    )
    onnx.helper.strip_doc_string(graph)  # it holds the stack of each operation
    assert graph.graph == of_torch_2_5.graph
    assert graph.opset_import == of_torch_2_5.opset_import or (2, 7) <= torch_version() < (2, 9)
    model = torch.nn.Sequential(
        torch.nn.Embedding(10, 16), torch.nn.Tanh(), torch.nn.Linear(16, 10)
    )
    model.load_state_dict(torch.load(CHECKPOINT, weights_only=False)["model"])
    data = torch.arange(35).view(5, 7) % 10
    inputs = {"data": data.int().numpy(), "data:size1": np.full(5, 7, "int32")}
    (output,) = onnxruntime.InferenceSession(str(tmp_path / "model.onnx")).run(["output"], inputs)
    np.testing.assert_allclose(output, model(data).detach(), atol=1e-5)
