"""The end of the pipeline's configs for MiniReturnn."""

import os

import numpy
import torch


def get_model(**_):
    return torch.nn.Linear(9, 2)


def train_step(*, model, data, run_ctx, **_):
    if (
        os.path.exists("../cut off")
        and os.path.exists("../output/models/epoch.001.opt.pt")
        and model.training
    ):
        os._exit(9)
    loss = torch.nn.functional.cross_entropy(
        model(data["data"]).flatten(0, 1), data["classes"].long().flatten()
    )
    run_ctx.mark_as_loss(name="ce", loss=loss)


def forward_step(*, model, data, **_):
    with open("scores", "a") as file:
        print(model(data["data"]).tolist(), file=file)


learning_rates = globals().get("learning_rates") or list(numpy.linspace(0.01, 0.02, 2))
