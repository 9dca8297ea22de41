"""Other versions of torch, each in its own environment: `make matrix`, `versions` and `slice`."""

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
# The tests run on these as well. Python 3.12 crashes at once where the first two allocate without
# the GIL. 2.11.0 segfaults if a gloo that is split does not know its ranks.
BETWEEN = {"2.2.2": "3.12", "2.3.1": "3.12", "2.11.0": "3.11"}


def files(names):
    return ["tests/{}/test_{}.py".format(*name.split("/")) for name in names.split()]


# The tests whose outcome depends on the torch: those that CI runs on a second one, and the rest.
ON_THE_STUB = files("backend/gpu backend/stub")
IN_CI = ON_THE_STUB + files("upgrade/checkpoints any_program/collectives any_program/any_program")
BEYOND_CI = files("cluster/hosts cluster/preflight upgrade/resume backend/returnn_init")
PINNED = "2.13.0"  # `make test` runs all but the stub on its CPU build
# These depend on numpy, onnx and Lightning as much, and run at either end of the versions that have
# the fault.
AT_THE_ENDS = files("upgrade/upgrade upgrade/torchscript any_program/lightning")
OLD = ("2.0.1", "2.1.2", "2.2.2", "2.3.1")


def each_torch(pythons):
    return nox.parametrize(
        "python, torch", [nox.param(python, it, id=it) for it, python in pythons.items()]
    )


@contextlib.contextmanager
def installed(session, torch, *more):
    """A CUDA build takes about 5 GB, so it goes again at the end.

    So do its downloads, unless UV_CACHE_DIR is set.
    """
    session.env["UV_CACHE_DIR"] = os.environ.get(
        "UV_CACHE_DIR", f"{session.virtualenv.location}/downloads"
    )
    session.env["PYTHONPATH"] = "tests"
    of_its_time = (
        ["numpy<2", "setuptools<70"] if torch in (*OLD, "2.5.1") else ["numpy", "setuptools"]
    )
    try:
        wanted = [
            "torch" if torch == "newest" else f"torch=={torch}",
            *of_its_time,
            "pytest",
            "pytest-xdist",
        ]
        session.install("--quiet", "-e", ".[returnn]", *wanted, *more)
        yield
    finally:
        shutil.rmtree(session.virtualenv.location)


@nox.session(tags=["matrix"])
@each_torch(PYTHONS)
def cells(session, torch):
    newest = torch == "newest"
    of_mini_returnn = "better_exchook"
    with installed(session, torch, "onnx", of_mini_returnn, *["torchdata==0.9.0"] * newest):
        options = ["--steps", *["--trainings"] * newest]
        session.run(
            "python", "-m", "scripts.matrix", "run", f".cache/matrix/{torch}.json", *options
        )


@nox.session(tags=["matrix"], python=False)
def table(session):
    reports = [f".cache/matrix/{torch}.json" for torch in PYTHONS]
    session.run("python", "-m", "scripts.matrix", "table", *reports, env={"PYTHONPATH": "tests"})


@nox.session(tags=["versions"])
@each_torch({**PYTHONS, **BETWEEN})
def tests(session, torch):
    paths, more = ON_THE_STUB if torch == PINNED else IN_CI + BEYOND_CI, []
    if torch in ("2.6.0", "newest"):
        paths, more = paths + AT_THE_ENDS, ["lightning", "onnx", "onnxruntime"]
    with installed(session, torch, *more):
        session.run("pytest", "-n3", *(session.posargs or paths))


@nox.session(tags=["slice"])
def first_torch_with_the_fault(session):
    """A CUDA build, so that the stub runtime runs too."""
    with installed(session, "2.6.0", "-c", "tests/tools.txt"):
        session.run("pytest", "-n3", "--only-expected-skips", *IN_CI)
        session.run("python", "-m", "scripts.matrix", "run", ".cache/matrix/slice.json")


@nox.session(tags=["slice"], python="3.8")
def oldest_python(session):
    """All that needs no torch. The pinned test tools need a newer Python."""
    session.install(
        "--quiet",
        "-e",
        ".",
        "pytest==8.3.5",
        "hypothesis==6.113.0",
        "numpy==1.24.4",
        "psutil==7.0.0",
    )
    session.run("python", "-m", "compileall", "-q", "returnn_dist_compat")
    tests = ["-m", "not torch", "--ignore=tests/ways_in/test_packaging.py", "-k", "not huge_log"]
    session.run("pytest", "--only-expected-skips", *tests)
