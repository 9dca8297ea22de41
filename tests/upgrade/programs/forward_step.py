"""The end of a config of `configs/`, for a recognition or an export."""

import returnn.frontend as rf
from returnn.forward_iface import ForwardCallbackIface
from returnn.tensor import Dim, batch_dim

torch_distributed, forward_callback, frames = None, ForwardCallbackIface, Dim(None, name="frames")
extern_data = {"data": {"dims": [batch_dim, frames], "sparse_dim": Dim(10), "dtype": "int32"}}
model_outputs = {"output": {"dims": [batch_dim, frames, Dim(10)], "dtype": "float32"}}


def forward_step(*, model, extern_data, **_):
    rf.get_run_ctx().mark_as_output(model(extern_data["data"].raw_tensor.long()), "output")
