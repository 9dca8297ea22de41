"""Uses each name that torch 2.16 has dropped, in a RETURNN process. Prints the numbers."""

import importlib.util
import io
import json

import returnn  # noqa: F401
import torch
from torch.jit import script, trace


@torch.jit.script
def gate(x: torch.Tensor):
    return torch.tanh(x) * torch.sigmoid(x)


@torch.jit.interface
class Layer(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        pass


class OldStyle(torch.jit.ScriptModule):
    @torch.jit.script_method
    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(gate, x))


class Recurrent(torch.nn.Module):
    def forward(self, frames):
        state = torch.zeros_like(frames[0])
        for time in range(frames.size(0)):
            state = gate(state + frames[time])
        return state


frames = torch.arange(14.0).view(7, 2) / 7
scripted = script(Recurrent().eval())
assert "prim::Loop" in str(scripted.graph)  # so it is not eager
saved = io.BytesIO()
torch.jit.save(scripted, saved)
saved.seek(0)
torch.jit.set_fusion_strategy([("STATIC", 2)])
models = {
    "script": scripted,
    "load": torch.jit.load(saved),
    "freeze": torch.jit.freeze(scripted),
    "optimize_for_inference": torch.jit.optimize_for_inference(scripted),
    "trace": trace(Recurrent(), frames),
    "trace_module": torch.jit.trace_module(Recurrent(), {"forward": frames}),
    "script_method": lambda x: OldStyle()(x)[-1],
}
numbers = {name: model(frames).tolist() for name, model in models.items()}
if importlib.util.find_spec("onnxruntime"):
    import onnxruntime

    names = {"input_names": ["frames"], "dynamic_axes": {"frames": {0: "time"}}}
    torch.onnx.export(scripted, (frames[:2],), "loop.onnx", **names)
    session = onnxruntime.InferenceSession("loop.onnx")
    numbers["onnx"] = session.run(None, {"frames": frames.numpy()})[0].tolist()
print("NUMBERS", json.dumps(numbers))
