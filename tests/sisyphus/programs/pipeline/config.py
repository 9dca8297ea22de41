"""A Sisyphus config with a training and the steps around it.

Without AFTER_THE_UPGRADE it has only two trainings.
"""

import os

import numpy
from i6_core.returnn import (
    ReturnnConfig,
    ReturnnDumpHDFJob,
    ReturnnTrainingFromFileJob,
    ReturnnTrainingJob,
)
from i6_core.returnn.compile import TorchOnnxExportJob
from i6_core.returnn.forward import ReturnnForwardJobV2
from i6_core.returnn.training import AverageTorchCheckpointsJob
from sisyphus import tk

IS_MINI = "MINI" in os.environ
SOFTWARE = {
    "returnn_python_exe": tk.Path(os.path.abspath("python"), hash_overwrite="python"),
    "returnn_root": tk.Path(os.path.abspath("returnn"), hash_overwrite="returnn"),
}
ON_THE_CPU = {"device": "cpu", "cpu_rqmt": 1, "mem_rqmt": 1, **SOFTWARE}
DATA = {
    "class": "HDFDataset",
    "files": [tk.Path(os.path.abspath("data.hdf"), hash_overwrite="data")],
}
with open("mini_model.py" if IS_MINI else "model.py") as file:
    MODEL = file.read()


def config(**values):
    common = {
        "backend": "torch",
        "cache_size": "0",
        "batch_size": 12,
        "torch_dataloader_opts": {"num_workers": 0},
    }
    return ReturnnConfig({**common, **values}, python_epilog=MODEL, black_formatting=False)


def named(name, job, output):
    job.add_alias(name)
    tk.register_output(name, output)
    return job


def training(name, arguments=None, **values):
    values = {
        "train": DATA,
        "dev": DATA,
        "optimizer": {"class": "adamw"},
        "learning_rate": 0.01,
        "name": name,
        **values,
    }
    job = ReturnnTrainingJob(config(**values), num_epochs=2, **{**ON_THE_CPU, **(arguments or {})})
    return named(name, job, job.out_learning_rates)


def main():
    checkpoints = training("finished").out_checkpoints
    training("cut off")
    if "AFTER_THE_UPGRADE" not in os.environ:
        return
    training("fine-tuning", import_model_train_epoch1=checkpoints[2])
    training("numpy rates", learning_rates=list(numpy.linspace(0.001, 0.01, 2)))
    data = {"forward" if IS_MINI else "forward_data": DATA}
    job = ReturnnForwardJobV2(
        model_checkpoint=checkpoints[2],
        returnn_config=config(**data),
        output_files=["scores"],
        **ON_THE_CPU,
    )
    named("recognition", job, job.out_files["scores"])
    job = AverageTorchCheckpointsJob(checkpoints=[checkpoints[1], checkpoints[2]], **SOFTWARE)
    named("average", job, job.out_checkpoint.path)
    if IS_MINI:
        return
    names = {"input_names": ["data", "data:size1"], "output_names": ["output", "output:size1"]}
    job = TorchOnnxExportJob(
        returnn_config=config(task="forward"), checkpoint=checkpoints[2], **names, **SOFTWARE
    )
    named("export", job, job.out_onnx_model)
    job = ReturnnDumpHDFJob("{'class': 'Task12AXDataset', 'num_seqs': 4}", cpu=1, mem=1, **SOFTWARE)
    named("dump", job, job.out_hdf)
    job = ReturnnTrainingFromFileJob(
        tk.Path(os.path.abspath("own.config"), hash_overwrite="own"), {}, **SOFTWARE
    )
    job.rqmt.update(gpu=0, cpu=1, mem=1)
    named("from a file", job, job.learning_rates)
    if "TWO_NODES" in os.environ:
        two = {"horovod_num_processes": 2, "multi_node_slots": 2}
        # It trains on CPU ranks.
        newest = tk.Path(os.path.abspath("newest returnn"), hash_overwrite="newest")
        training("two nodes", {**two, "returnn_root": newest}, torch_distributed={})
