"""Package metadata, and the two start-up files that switch the hook on in every interpreter."""

import re
import runpy
from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py

HERE = Path(__file__).parent
(VERSION,) = re.findall(
    r'__version__ = "(.+)"', (HERE / "returnn_dist_compat/__init__.py").read_text("utf-8")
)

PYTHONS = runpy.run_path(str(HERE / "returnn_dist_compat/hooking/pythons.py"))["SUPPORTED"]

START_UP_FILES = {
    # A venv runs this line twice. The `try` keeps every start quiet if the package is gone and the
    # file is not, as after deleting the checkout of an editable install.
    "returnn_dist_compat.pth": 'import sys; "returnn_dist_compat" in sys.modules or '
    'exec("try: import returnn_dist_compat\\nexcept ImportError: pass")\n',
    # From Python 3.15 this file takes the place of the line above (PEP 829).
    "returnn_dist_compat.start": "returnn_dist_compat:install\n",
}


class BuildWithStartUpFiles(build_py):
    def run(self) -> None:
        super().run()
        root = Path(self.build_lib)
        if self.editable_mode:  # such a wheel ignores build_lib
            root = Path(self.get_finalized_command("install").install_lib)
        for name, text in START_UP_FILES.items():
            (root / name).write_text(text, "ascii")


setup(
    name="returnn-dist-compat",
    version=VERSION,
    description="Run and resume old RETURNN experiments on any torch 2 and numpy 2, with no change "
    "to config or hash",
    long_description=(HERE / "README.md").read_text("utf-8"),
    long_description_content_type="text/markdown",
    python_requires=f">={PYTHONS[0]}",
    classifiers=[
        "Development Status :: 4 - Beta",
        "Intended Audience :: Science/Research",
        "Operating System :: POSIX :: Linux",
        "Programming Language :: Python :: 3 :: Only",
        *(f"Programming Language :: Python :: {version}" for version in PYTHONS),
        "Topic :: Multimedia :: Sound/Audio :: Speech",
        "Topic :: System :: Distributed Computing",
        "Typing :: Typed",
    ],
    packages=find_packages(include=["returnn_dist_compat*"]),
    # Makes an editable install a plain path. setuptools' finder module slows every start, and uv
    # leaves its bytecode.
    package_dir={"": "."},
    package_data={"returnn_dist_compat": ["py.typed"]},
    extras_require={
        # RETURNN declares numpy alone, but imports the other three as well.
        "returnn": ["torch>=2", "returnn", "dm-tree", "h5py", "psutil"],
        "test": [
            "pytest",
            "pytest-xdist",
            "hypothesis",
            "lightning",
            "onnx",
            "onnxruntime",
            "build",
            "coverage",
            "nox",
            "uv",
            "ruff",
            "mypy",
        ],
    },
    entry_points={"console_scripts": ["returnn-dist-compat = returnn_dist_compat.cli:main"]},
    cmdclass={"build_py": BuildWithStartUpFiles},
)
