"""Every way to install switches the hook on, and uninstalling leaves nothing. No index is asked."""

import shutil
import venv

import pytest
from support import ROOT, new_python, passed, run

OFFLINE = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": ROOT / ".cache/wheels", "PIP_CONSTRAINT": None}
IS_ON = (
    "import sys; print('returnn_dist_compat' in sys.modules and "
    "sys.modules['returnn_dist_compat'].is_installed())"
)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    tree = folder / "tree"
    shutil.copytree(ROOT, tree, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info"))
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-mTest"],
    ):
        passed(run(["git", *step], cwd=tree))
    # The wheel is built from the sdist.
    for_uv = {"UV_FIND_LINKS": OFFLINE["PIP_FIND_LINKS"], "UV_OFFLINE": 1, "UV_NO_CACHE": 1}
    passed(run(new_python("-m", "build", "--installer=uv", "--outdir", folder, tree), for_uv))
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {
        "wheel": [wheel],
        "sdist": [sdist],
        "editable": ["-e", tree],
        "git": [f"git+file://{tree}"],
    }


def installer(tool, folder):
    venv.create(folder, symlinks=True)
    target = folder / "bin/python"

    def call(action, *arguments):
        if tool == "pip":
            command = new_python(
                "-m", "pip", "--python", target, action, *(["-y"] if action == "uninstall" else [])
            )
        else:
            where = (
                ["--no-index", "--find-links", OFFLINE["PIP_FIND_LINKS"]]
                if action == "install"
                else []
            )
            command = new_python(
                "-m", "uv", "--no-cache", "pip", action, "--python", target, *where
            )
        passed(run([*command, *map(str, arguments)], OFFLINE))

    return target, call


@pytest.mark.parametrize("tool", ["pip", "uv"])
def test_install_and_uninstall(tmp_path, sources, tool):
    """One test takes all kinds, as each of pytest's workers would build the sources again."""
    for kind, source in sources.items():
        install_and_uninstall(tmp_path / kind, source, tool)


def install_and_uninstall(tmp_path, source, tool):
    target, call = installer(tool, tmp_path)
    call("install", *source)
    assert passed(run([target, "-c", IS_ON], {"PYTHONDONTWRITEBYTECODE": None})).output == "True\n"
    # No dependency came along.
    assert len(list(tmp_path.glob("lib/*/site-packages/*.dist-info"))) == 1
    passed(run([tmp_path / "bin/returnn-dist-compat", "--version"]))

    call("uninstall", "returnn-dist-compat")
    assert passed(run([target, "-c", IS_ON])).output == "False\n"
    assert [path for path in tmp_path.rglob("*") if "compat" in path.name] == []


def test_a_start_stays_quiet_when_the_package_is_gone_and_its_pth_file_is_not(tmp_path, sources):
    target, call = installer("uv", tmp_path)
    call("install", *sources["wheel"])
    shutil.rmtree(next(tmp_path.glob("lib/*/site-packages/returnn_dist_compat")))
    assert passed(run([target, "-c", IS_ON])).output == "False\n"


def test_the_source_archive_has_the_manual_and_its_tests_can_be_collected(tmp_path, sources):
    shutil.unpack_archive(sources["sdist"][0], tmp_path)
    (top,) = tmp_path.iterdir()
    for name in ("CHANGELOG.md", "Makefile", "docs/hashes.md", "configs/nccl.config"):
        assert (top / name).is_file()
    assert "Classifier: Programming Language :: Python :: 3.8" in (top / "PKG-INFO").read_text()
    assert len(list(top.rglob("test_*.py"))) == len(list(ROOT.glob("tests/**/test_*.py")))
    passed(
        run(new_python("-m", "pytest", "--collect-only", "--assert=plain"), {"COLD": 1}, cwd=top)
    )


@pytest.mark.parametrize(
    "offered, is_announced", [("+cpu", False), ("--torch-backend", False), ("nothing", True)]
)
def test_make_takes_a_cpu_torch_or_else_first_says_the_size(tmp_path, offered, is_announced):
    installer = tmp_path / "python"  # a STAND-IN for the indexes
    installer.write_text(
        f'#!/bin/sh\ncase "$*" in *{offered}*|*" uv") ;; *pip\\ --quiet*\\ torch) echo CUDA ;; '
        "*) exit 1 ;; esac"
    )
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\nexit 1")
    for program in tmp_path.iterdir():
        program.chmod(0o755)
    command = ["sh", "scripts/install_torch.sh", installer]
    output = passed(run(command, {"PATH": f"{tmp_path}:/usr/bin:/bin"}, cwd=ROOT)).output
    assert output.endswith("on disk. Ctrl-C stops it.\nCUDA\n") if is_announced else output == ""
