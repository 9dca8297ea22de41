"""Other versions of torch, each in an environment of its own: `make matrix`, `make versions` and `make slice`."""

import contextlib
import os
import shutil

import nox

nox.options.default_venv_backend = "uv"
nox.options.error_on_missing_interpreters = True

PYTHONS = {
    "2.0.1": "3.8",
    "2.1.2": "3.9",
    "2.5.1": "3.10",
    "2.6.0": "3.11",
    "2.8.0": "3.13",
    "2.13.0": "3.11",
    "newest": "3.12",  # the last Python with a torchdata that RETURNN of June 2023 can use
}
# Python 3.12 crashes at once where these allocate without the GIL, so the tests run on them as well.
BETWEEN = {"2.2.2": "3.12", "2.3.1": "3.12"}
HOOK_TESTS = [f"tests/test_{name}.py" for name in "returnn_init checkpoints collectives everywhere".split()]


def each_torch(pythons):
    return nox.parametrize("python, torch", [nox.param(python, it, id=it) for it, python in pythons.items()])


@contextlib.contextmanager
def installed(session, torch, *more):
    """A CUDA build takes about 5 GB, so it goes again at the end. So do its downloads, unless UV_CACHE_DIR is set."""
    session.env["UV_CACHE_DIR"] = os.environ.get("UV_CACHE_DIR", f"{session.virtualenv.location}/downloads")
    old = torch in ("2.0.1", "2.1.2", *BETWEEN, "2.5.1")
    of_its_time = ["numpy<2", "setuptools<70"] if old else ["numpy", "setuptools"]
    try:
        wanted = ["torch" if torch == "newest" else f"torch=={torch}", *of_its_time, "pytest", "pytest-xdist"]
        session.install("--quiet", "-e", ".[returnn]", *wanted, *more)
        yield
    finally:
        shutil.rmtree(session.virtualenv.location)


@nox.session(tags=["matrix"])
@each_torch(PYTHONS)
def cells(session, torch):
    newest = torch == "newest"
    with installed(session, torch, *["torchdata==0.9.0"] * newest):
        session.run("python", "tests/matrix.py", "run", f".cache/matrix/{torch}.json", *["--trainings"] * newest)


@nox.session(tags=["matrix"], python=False)
def table(session):
    session.run("python", "tests/matrix.py", "table", *(f".cache/matrix/{torch}.json" for torch in PYTHONS))


@nox.session(tags=["versions"])
@each_torch({**PYTHONS, **BETWEEN})
def tests(session, torch):
    """The tests whose outcome depends on the torch."""
    with installed(session, torch, *["lightning"] * (torch not in ("2.0.1", "2.1.2", *BETWEEN))):
        more = [f"tests/test_{name}.py" for name in ("lightning", "preflight")]
        session.run("pytest", "-n2", *(session.posargs or HOOK_TESTS + more))


@nox.session(tags=["slice"])
def ci(session):
    """The first torch with the fault. These tests use RETURNN 1.20250312.115110, the last era without its own cure."""
    with installed(session, "2.6.0"):
        session.run("pytest", "-n2", *HOOK_TESTS)
        session.run("python", "tests/matrix.py", "run", ".cache/matrix/slice.json")
