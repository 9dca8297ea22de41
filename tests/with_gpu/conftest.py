import os

import pytest
import torch
from support import stub_runtime


@pytest.fixture(scope="session")
def stub(tmp_path_factory):
    """The variables for two GPUs of the STAND-IN runtime."""
    return stub_runtime.build(tmp_path_factory.mktemp("stub"), unavailable=pytest.skip)


@pytest.fixture(
    params=[
        pytest.param(1, id="one GPU", marks=pytest.mark.gpu),
        pytest.param(2, id="two GPUs", marks=pytest.mark.gpu),
        pytest.param(None, id="stub runtime", marks=pytest.mark.stub),
    ]
)
def gpus(request):
    """The number of ranks, and their variables."""
    if request.param is None:
        return 2, request.getfixturevalue("stub")
    if not torch.cuda.is_available() or torch.cuda.device_count() < request.param:
        pytest.skip("needs a GPU" if request.param == 1 else "needs two GPUs")
    return request.param, {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
