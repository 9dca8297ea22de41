"""The end of a config for the stub runtime, which has no cuBLAS and computes only zeros."""

import ctypes

import returnn.frontend as rf
import torch

train = dev = {
    "class": "CopyTaskDataset",
    "nsymbols": 10,
    "minlen": 5,
    "maxlen": 5,
    "num_seqs": 120,
}
optimizer = {"class": "sgd"}
stop_on_nonfinite_train_score = False
_reductions = []


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))


def get_model(**_):
    return Model()


def train_step(*, model, **_):
    rf.get_run_ctx().mark_as_loss(name="loss", loss=(model.weight * 2).sum())
    _reductions.append(ctypes.CDLL(None).stub_calls(b"ncclAllReduce"))
    if len(_reductions) == 3 and _reductions[2] > _reductions[1]:
        print("DDP has reduced gradients over NCCL")
