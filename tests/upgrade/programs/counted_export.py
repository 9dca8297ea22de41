"""Exports the model that the argument names, in a RETURNN process. Prints what came of it."""

import sys

import returnn  # noqa: F401
import torch
from onnx.reference import ReferenceEvaluator

calls = []


class Plain(torch.nn.Module):
    def forward(self, x):
        calls.append(None)
        return x * 2


class Branching(torch.nn.Module):
    def forward(self, x):
        calls.append(None)
        return x * 2 if x.sum() > 0 else -x


model = globals()[sys.argv[1]]().eval()
try:
    torch.onnx.export(model, (torch.ones(3),), "model.onnx", input_names=["x"], **eval(sys.argv[2]))
    result = ReferenceEvaluator("model.onnx").run(None, {"x": -torch.ones(3).numpy()})[0].tolist()
except Exception as error:
    result = type(error).__name__
print("RESULT", result, "after", len(calls), "calls")
