import re
import sysconfig
import venv

import pytest
from support.cluster import IPV4, two_hosts
from support.slurm import slurm_cluster

# What CI cannot have, and what concerns other versions of torch or numpy. See `--only-expected-skips`.
EXPECTED_SKIPS = re.compile(
    r"needs (a GPU|two GPUs|\w+_ROOT|OLD_PYTHON|Python ([23]\.[67]|3\.13)|torch before|numpy \d)"
    r"|this torch|only torch 2\.1|no stand-in splits here"
)


def pytest_addoption(parser):
    parser.addoption("--only-expected-skips", action="store_true", help="fail a test that skips for another reason")


def pytest_ignore_collect(collection_path, config):
    """With `-m gpu`, import no other test: a GPU node may lack what those need."""
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return collection_path.parent.name != "with_gpu"
    return None


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    report = (yield).get_result()
    if report.skipped and item.config.getoption("only_expected_skips"):
        reason = report.longrepr[2]
        if not EXPECTED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"This skip was not expected. {reason}"


@pytest.fixture(scope="session")
def bare_python(tmp_path_factory):
    """An interpreter with our torch and numpy, on which the package is not installed."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    (site_packages,) = folder.glob("lib/*/site-packages")
    # The .pth files in a folder that a .pth file names are not read.
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "bin/python"


@pytest.fixture
def cluster(request, tmp_path):
    with two_hosts(tmp_path, getattr(request, "param", IPV4), unavailable=pytest.skip) as hosts:
        yield hosts


@pytest.fixture(scope="session")
def slurm():
    with slurm_cluster(unavailable=pytest.skip) as cluster:
        yield cluster
