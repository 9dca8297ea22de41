import functools

import pytest
from support.job_folders import make_job


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes a job's folder in a setup, which is the working directory."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(make_job, tmp_path)
