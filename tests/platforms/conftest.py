import pytest
from support import ROOT
from support.slurm import hosts_without_daemons


@pytest.fixture(scope="session")
def software():
    """The folder of one of the environments in environments.mk."""

    def folder(name, needs):
        if not (ROOT / ".cache/platforms" / name / "is-complete").exists():
            pytest.skip(f"needs {needs}, for `make platforms` to make the environment {name}")
        return ROOT / ".cache/platforms" / name

    return folder


@pytest.fixture(scope="module")
def hosts():
    """A login host and three nodes, each in namespaces of its own."""
    with hosts_without_daemons(pytest.skip) as cluster:
        yield cluster
