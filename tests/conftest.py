import contextlib
import functools
import gc
import os
import re

import pytest
from support import (
    NEW,
    STAND_INS,
    checkout_of,
    environment,
    forking,
    passed,
    run,
    stub_runtime,
    torchrun,
)
from support.cluster import IPV4, two_hosts
from support.job_folders import make_job
from support.slurm import slurm_cluster
from support.training import NO_WORKERS, tensors, write_config

# What CI cannot have, and what concerns other versions of torch or numpy: `--only-expected-skips`.
EXPECTED_SKIPS = re.compile(
    r"needs (a GPU|two GPUs|\w+_ROOT|\w+_PYTHON|Python (2\.7|3\.[67])|torch before|numpy \d)"
    r"|this torch|only torch 2\.1|no stand-in splits here"
)


def pytest_addoption(parser):
    parser.addoption(
        "--only-expected-skips",
        action="store_true",
        help="fail a test that skips for another reason",
    )


def pytest_configure(config):
    if config.getoption("markexpr") == "gpu":  # on the user's own Python, nothing is forked
        os.environ["COLD"] = "1"
    stack = contextlib.ExitStack()
    config.add_cleanup(stack.close)
    stack.enter_context(
        forking.servers(environment({"PYTHONPATH": None, "COVERAGE_PROCESS_START": None}))
    )


def pytest_sessionfinish(session, exitstatus):
    """`-m gpu` is the check of NCCL, so a run in which everything has skipped is a failure."""
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("markexpr") != "gpu" or exitstatus or reporter is None:
        return
    if not reporter.stats.get("passed") and not session.config.getoption("collectonly"):
        reporter.write_line(
            "\nNo test has run, so NCCL is not checked. torch sees no GPU.", red=True
        )
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """Collecting imports torch. Later collections of garbage need not walk its objects."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


def pytest_collection_modifyitems(items):
    """The tests that mostly wait come first, so that others run meanwhile."""
    items.sort(key=lambda item: not item.get_closest_marker("waits"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("sisyphus") and not (
        checkout_of("SISYPHUS_ROOT") and checkout_of("I6_CORE_ROOT")
    ):
        pytest.skip(
            "needs SISYPHUS_ROOT and I6_CORE_ROOT, checkouts of rwth-i6/sisyphus and i6_core"
        )


def pytest_ignore_collect(collection_path, config):
    """Import only the wanted tests. A GPU node, or a Python without torch, cannot import all."""
    if collection_path.name == "platforms":
        return config.getoption("markexpr") != "platform"
    if config.getoption("markexpr") == "gpu" and collection_path.match("test_*.py"):
        return collection_path.name != "test_gpu.py"
    if config.getoption("markexpr") == "not torch" and collection_path.match("test_*.py"):
        if re.search(
            r"(?m)^pytestmark = \[?\s*pytest.mark.torch", collection_path.read_text("utf-8")
        ):
            return True  # False would override --ignore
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
    return forking.make_bare_python(tmp_path_factory.mktemp("bare"))


@pytest.fixture(scope="session")
def forked_bare_python(bare_python):
    """The same, in processes that are forked with torch imported."""
    return forking.executable("bare") or bare_python


@pytest.fixture(params=["stand-in", "real"])
def sisyphus(request):
    """The folder of a Sisyphus."""
    if request.param == "stand-in":
        return STAND_INS / "scheduler"
    return checkout_of("SISYPHUS_ROOT") or pytest.skip("needs SISYPHUS_ROOT, a checkout of it")


@pytest.fixture
def make(tmp_path, monkeypatch):
    """Makes a job's folder in a setup, which is the working directory."""
    monkeypatch.chdir(tmp_path)
    return functools.partial(make_job, tmp_path)


@pytest.fixture
def cluster(request, tmp_path):
    with two_hosts(tmp_path, getattr(request, "param", IPV4), unavailable=pytest.skip) as hosts:
        yield hosts


@pytest.fixture(scope="session")
def slurm():
    with slurm_cluster(unavailable=pytest.skip) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def trained_by_torchrun(tmp_path_factory):
    """A config that reads its rank while it loads, and its weights."""
    folder = tmp_path_factory.mktemp("torchrun")
    config = write_config(
        folder, "nccl", NO_WORKERS + "import os\nrandom_seed = 1 + int(os.environ['WORLD_SIZE'])"
    )
    passed(run(torchrun("-m", "returnn", config), returnn=NEW, cwd=folder))
    return config, tensors(folder / "models/epoch.002.pt")


@pytest.fixture(scope="session")
def stub(tmp_path_factory):
    """The variables for two GPUs of the STAND-IN runtime."""
    return stub_runtime.build(tmp_path_factory.mktemp("stub"), unavailable=pytest.skip)
