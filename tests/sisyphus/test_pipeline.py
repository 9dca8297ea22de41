"""A whole setup across a real upgrade, on real Sisyphus, i6_core, Slurm and RETURNN with its tools.

OLD_PYTHON names an interpreter with torch 2.5, numpy 1 and onnx, and RETURNN_ROOT a checkout from
before 2024-10-16.
"""

import json
import os
import shlex
import shutil
from pathlib import Path

import h5py
import numpy
import pytest
import torch
from support import NEW, STOCK, checkout_of, passed, run
from support.managers import DONE
from support.sisyphus import IMPORT, Setup
from support.training import tensors

PROGRAMS = Path(__file__).with_name("programs")
OLD_PYTHON = os.environ.get("OLD_PYTHON")
pytestmark = [
    pytest.mark.torch,
    pytest.mark.sisyphus,
    pytest.mark.cluster,
    pytest.mark.skipif(not OLD_PYTHON, reason="needs OLD_PYTHON, with torch 2.5 and numpy 1"),
]

TRUSTED = {**STOCK, "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": 1}
AFTER = {"AFTER_THE_UPGRADE": 1}
OWN_CONFIG = """#!rnn.py
backend, task, device = "torch", "train", "cpu"
num_epochs, batch_size, optimizer = 1, 500, {"class": "adamw"}
train, torch_dataloader_opts = {"class": "Task12AXDataset", "num_seqs": 4}, {"num_workers": 0}
model = config.value("ext_model", None)
learning_rate_file = config.value("ext_learning_rate_file", None)
learning_rate = np.float64(0.01)
"""


def write_data(path):
    with h5py.File(path, "w") as file:
        file.attrs.update(inputPattSize=9, numSeqs=8, numTimesteps=24, numDims=1, numLabels=2)
        file["inputs"] = numpy.random.RandomState(0).rand(24, 9).astype("float32")
        file["targets/data/classes"] = numpy.arange(24, dtype="int32") % 2
        file["seqLengths"], file["seqTags"] = (
            numpy.full((8, 2), 3, "int32"),
            numpy.arange(8).astype("S1"),
        )
        file.create_group("targets/size").attrs["classes"] = [2, 1]
        file["targets/labels/classes"] = numpy.array(["a", "b"], "S1")


class Pipeline(Setup):
    def __init__(self, folder, interpreter, root, slurm, env):
        super().__init__(folder, interpreter, NEW, slurm)
        self.env = env
        (folder / "returnn").rename(folder / "newest returnn")
        (folder / "returnn").symlink_to(root)
        for name in ("model.py", "mini_model.py"):
            shutil.copy(PROGRAMS / "pipeline" / name, folder)
        shutil.copy(PROGRAMS / "pipeline/config.py", folder / "config/__init__.py")
        (folder / "own.config").write_text(OWN_CONFIG + (folder / "model.py").read_text())
        write_data(folder / "data.hdf")

    def use_python(self, interpreter, before=""):
        (self.folder / "python").write_text(
            f'#!/bin/sh\n{before} exec {shlex.quote(str(interpreter))} -B "$@"\n'
        )
        (self.folder / "python").chmod(0o755)

    def manage(self, env):
        return self.sis("m", "-r", "-io", env={**self.env, **env}, timeout=900).output

    def job(self, alias):
        return next(job for job in self.jobs() if f"ALIAS: {alias}\n" in (job / "info").read_text())

    def failed(self):
        return {
            job["alias"]: job
            for job in json.loads(self.command("jobs", "--json").output)["jobs"]
            if job["cause"]
        }

    def run_until_the_upgrade(self):
        self.use_python(OLD_PYTHON, "RETURNN_DIST_COMPAT=0")
        self.set_up(self.env)
        (self.job("cut off") / "cut off").touch()
        self.manage({})
        for name in ("cut off", "error.run.1"):
            (self.job("cut off") / name).unlink()
        self.use_python(self.interpreter)

    def add_the_import(self):
        with (self.folder / "config/__init__.py").open("a") as config:
            config.write(f"\n{IMPORT}\n")

    def rerun_trusted(self, alias, folder):
        """Run the job's config from its state at the upgrade, with files trusted and `np` set."""
        job = self.job(alias)
        (folder / "output/models").mkdir(parents=True)
        (folder / "work").mkdir()
        if alias == "cut off":
            shutil.copy(job / "work/learning_rates", folder / "work")
            for path in job.glob("output/models/epoch.001.*"):
                shutil.copy(path, folder / "output/models")
        text = (job / "output/returnn.config").read_text().replace(str(job), str(folder))
        (folder / "config").write_text(text.replace("#!rnn.py", "#!rnn.py\nimport numpy as np", 1))
        passed(
            run(
                [self.interpreter, "-B", self.folder / "returnn/rnn.py", folder / "config"],
                TRUSTED,
                cwd=folder / "work",
            )
        )
        return folder

    def check_against_trusted_loading(self, scratch):
        for alias in ("cut off", "fine-tuning", "numpy rates"):
            results = self.job(alias), self.rerun_trusted(alias, scratch / alias)
            assert len({str(tensors(it / "output/models/epoch.002.pt")) for it in results}) == 1, (
                alias
            )
        scores = self.rerun_trusted("recognition", scratch / "recognition") / "work/scores"
        assert scores.read_text() == (self.job("recognition") / "output/scores").read_text() != ""
        models = [
            torch.load(it, weights_only=False)["model"]
            for it in sorted(self.job("finished").glob("output/models/*[12].pt"))
        ]
        mean = torch.load(self.job("average") / "output/model/average.pt", weights_only=False)[
            "model"
        ]
        assert all(mean[name].equal((models[0][name] + models[1][name]) / 2) for name in models[0])


def test_two_commands_and_the_import_take_a_broken_setup_to_its_end(tmp_path, bare_python, slurm):
    root = checkout_of("RETURNN_ROOT") or pytest.skip(
        "needs RETURNN_ROOT, a checkout of rwth-i6/returnn"
    )
    setup = Pipeline(tmp_path / "setup", bare_python, root, slurm, {"TWO_NODES": 1})
    setup.run_until_the_upgrade()
    setup.manage(AFTER)
    retried = setup.job("cut off")
    while (retried / "error.run.1").exists():  # as a user does who has found the marker
        (retried / "error.run.1").unlink()
        setup.manage(AFTER)
    for file in retried.glob("*.run*"):  # beyond the heartbeat, during which the state is unknown
        os.utime(file, (file.stat().st_mtime - 100,) * 2)
    assert "stuck in retry_error" in setup.listing()
    assert {alias: job["fix"] for alias, job in setup.failed().items()} == {
        **dict.fromkeys(["cut off", "fine-tuning", "recognition"], "checkpoints"),
        **dict.fromkeys(["average", "export"], "tool_checkpoints"),
        **dict.fromkeys(["numpy rates", "from a file"], "numpy_in_configs"),
        "two nodes": "launchers",
    }
    assert "would not start" in setup.command("doctor", setup.job("recognition")).output
    assert (
        "numpy values in the config"
        in passed(setup.command("explain", setup.job("numpy rates") / "log.run.1")).output
    )
    jobs, configs = (
        setup.jobs(),
        {
            path: path.read_bytes()
            for path in setup.folder.glob("work/*/*/*/*/output/returnn.config")
        },
    )

    setup.add_the_import()
    told = setup.sis(
        "m", env={**setup.env, **AFTER}, until=lambda outputs: "Clear jobs" in outputs[0]
    ).output
    assert told.partition("Clear jobs")[0].count("run `returnn-dist-compat jobs` here") == 1
    assert "8 jobs runnable again, and 0 left alone" in passed(setup.command("resume")).output
    assert DONE in setup.manage(AFTER) and setup.failed() == {}, setup.listing()
    assert setup.jobs() == jobs
    assert all(path.read_bytes() == text for path, text in configs.items())
    assert "Starting training at epoch 2" in (retried / "log.run.1").read_text()
    assert "np." not in (setup.job("cut off") / "output/learning_rates").read_text()
    assert "would start" in passed(setup.command("doctor", setup.job("recognition"))).output
    setup.check_against_trusted_loading(tmp_path)

    check_the_export(setup, root, tmp_path)


def check_the_export(setup, root, tmp_path):
    import onnx
    import onnxruntime

    export, model = setup.job("export"), setup.job("finished") / "output/models/epoch.002.pt"
    names = ["--input_names", "data,data:size1", "--output_names", "output,output:size1"]
    tool = [
        root / "tools/torch_export_to_onnx.py",
        export / "output/returnn.config",
        model,
        tmp_path / "old.onnx",
        *names,
    ]
    passed(run([OLD_PYTHON, "-B", *tool], STOCK))
    ours, old = (onnx.load(path) for path in (export / "output/model.onnx", tmp_path / "old.onnx"))
    for graph in (ours, old):
        onnx.helper.strip_doc_string(graph)  # it holds the stack of each operation
    assert (ours.graph, ours.opset_import) == (old.graph, old.opset_import)
    data, weights = torch.rand(3, 7, 9), torch.load(model, weights_only=False)["model"]
    session = onnxruntime.InferenceSession(str(export / "output/model.onnx"))
    output = session.run(
        ["output"], {"data": data.numpy(), "data:size1": numpy.full(3, 7, "int32")}
    )[0]
    numpy.testing.assert_allclose(output, torch.nn.functional.linear(data, **weights), atol=1e-5)


def test_the_import_carries_mini_returnn_across_the_upgrade(tmp_path, bare_python):
    root = checkout_of("MINI_RETURNN_ROOT") or pytest.skip(
        "needs MINI_RETURNN_ROOT, a checkout of MiniReturnn"
    )
    setup = Pipeline(tmp_path / "setup", bare_python, root, None, {"MINI": 1})
    setup.run_until_the_upgrade()
    setup.manage(AFTER)
    assert {"cut off": "checkpoints", "numpy rates": "numpy_in_configs"}.items() <= {
        alias: job["fix"] for alias, job in setup.failed().items()
    }.items()
    setup.add_the_import()
    passed(setup.command("resume"))
    assert DONE in setup.manage(AFTER), setup.listing()
    setup.check_against_trusted_loading(tmp_path)
