"""A STAND-IN for RETURNN's tool, which is in no wheel: CONFIG CHECKPOINT OUTPUT. It calls torch as that does."""

import os
import sys

import torch

sys.path.insert(0, os.path.dirname(sys.path[0]))

from returnn.config import Config, set_global_config  # noqa: E402


class TakesADict(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, inputs):
        return {"output": self.model(inputs["data"])}


if __name__ == "__main__":
    config = Config()
    set_global_config(config)
    config.load_file(sys.argv[1])
    weights = torch.load(sys.argv[2], map_location="cpu")["model"]
    model = config.typed_value("get_model")()
    model.load_state_dict(weights)
    export = config.typed_value("export") or torch.onnx.export
    names = {"input_names": ["data"], "output_names": ["output"]}
    axes = {name: {0: "batch", 1: "time"} for name in ("data", "output")}
    example = {"data": torch.zeros(2, 3, dtype=torch.int64)}
    export(TakesADict(model).eval(), (example, {}), f=sys.argv[3], dynamic_axes=axes, **names)
