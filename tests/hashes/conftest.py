import pytest
from support import forking
from support.graphs import Setup
from support.model_setup import ModelSetup


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ModelSetup(tmp_path)


@pytest.fixture(params=["stand-in", "today"])
def setup(request, tmp_path, bare_python):
    """Only the stand-in's processes are forked."""
    forked = forking.executable("manager") if request.param == "stand-in" else None
    return Setup(tmp_path, request.param, forked or bare_python)
