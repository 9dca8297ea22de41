import pytest
from support.graphs import Setup
from support.model_setup import ModelSetup


@pytest.fixture
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ModelSetup(tmp_path)


@pytest.fixture(params=["stand-in", "today"])
def setup(request, tmp_path, bare_python):
    return Setup(tmp_path, request.param, bare_python)
