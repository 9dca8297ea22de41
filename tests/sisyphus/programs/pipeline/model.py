"""The end of the pipeline's configs for RETURNN."""

import os

import numpy
import returnn.frontend as rf
import torch
from returnn.forward_iface import ForwardCallbackIface
from returnn.tensor import Dim, batch_dim

frames = Dim(None, name="frames")
extern_data = {"data": {"dims": [batch_dim, frames, Dim(9)], "dtype": "float32"}}
if globals().get("task") == "train":
    extern_data["classes"] = {"dims": [batch_dim, frames], "sparse_dim": Dim(2), "dtype": "int32"}
model_outputs = {"output": {"dims": [batch_dim, frames, Dim(2)], "dtype": "float32"}}


def get_model(**_):
    return torch.nn.Linear(9, 2)


def dynamic_learning_rate(*, global_train_step, learning_rate, **_):
    # A numpy value gets into each checkpoint.
    return learning_rate * numpy.minimum(1.0, (1 + global_train_step) / 4)


def train_step(*, model, extern_data, **_):
    if (
        os.path.exists("../cut off")
        and os.path.exists("../output/models/epoch.001.opt.pt")
        and model.training
    ):
        os._exit(9)
    scores = model(extern_data["data"].raw_tensor).flatten(0, 1)
    loss = torch.nn.functional.cross_entropy(
        scores, extern_data["classes"].raw_tensor.long().flatten()
    )
    rf.get_run_ctx().mark_as_loss(name="ce", loss=loss)


def forward_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_output(model(extern_data["data"].raw_tensor), "output")


class forward_callback(ForwardCallbackIface):
    def process_seq(self, *, outputs, **_):
        with open("scores", "a") as file:
            print(outputs["output"].raw_tensor.tolist(), file=file)
