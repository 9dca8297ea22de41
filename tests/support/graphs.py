"""A setup whose manager runs on software that the test changes: Python, Sisyphus or a library."""

import json
import os
import shutil
import textwrap

import pytest

from . import CONFIGS, PACKAGE, TESTS, failed, new_python, passed, run
from .managers import EVENT_LOOP, IN_SETTINGS, python_of, sisyphus_of

_SETTINGS = (
    (CONFIGS / "sisyphus/settings.py").read_text()
    + EVENT_LOOP
    + "import sys\nSIS_COMMAND, USE_VERBOSE_TRACEBACK = [sys.executable, sys.argv[0]], False\n"
)


class Setup:
    """No Python here has the package installed. It is linked into `recipe/`."""

    def __init__(self, folder, date, interpreter):
        self.folder, self.interpreter = folder / "it's a setup", interpreter
        self.sisyphus = sisyphus_of(date, folder / "checkout")
        self.libraries = folder / "libraries"
        for name in ("recipe", "config", "work"):
            (self.folder / name).mkdir(parents=True)
        self.use_package(PACKAGE)
        shutil.copy(TESTS / "hashes/programs/hashed_jobs.py", self.folder / "recipe")
        self.install("1.0")

    def use_package(self, package):
        link = self.folder / "recipe/returnn_dist_compat"
        link.unlink(missing_ok=True)
        link.symlink_to(package)

    def install(self, version):
        """A distribution whose text of a layer changes with its version, as torch's did in 2.12."""
        shutil.rmtree(self.libraries, ignore_errors=True)
        metadata = self.libraries / f"Layer_Library-{version}.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text(f"Name: Layer-Library\nVersion: {version}\n")
        (metadata / "top_level.txt").write_text("layers\n")
        options = {"1": "", "2": ", bias=True", "3": ", bias=True, eps=0"}[version[0]]
        (self.libraries / "layers.py").write_text(f"NORM = 'LayerNorm(8{options})'\n")

    def configure(self, code, name="__init__"):
        text = f"from hashed_jobs import *\nmain = int\n{textwrap.dedent(code)}\n"
        (self.folder / f"config/{name}.py").write_text(text)

    def sis(self, *words, python=None, settings=IN_SETTINGS, env=None):
        (self.folder / "settings.py").write_text(_SETTINGS + settings)
        interpreter = python_of(python) if python else self.interpreter
        path = os.pathsep.join(map(str, [self.sisyphus, self.libraries]))
        # An edit within one second would go unseen, were the configs' bytecode kept.
        shutil.rmtree(self.folder / "config/__pycache__", ignore_errors=True)
        shutil.rmtree(self.libraries / "__pycache__", ignore_errors=True)
        command = [interpreter, self.sisyphus / "sis", *words]
        return run(command, {"PYTHONPATH": path, **(env or {})}, cwd=self.folder)

    def manager(self, *options, starts=True, **how):
        return self.sis("m", *["-r", "-io"] * starts, *options, **how)

    def stock(self, *options, **more):
        return self.manager(*options, settings="", **more)

    def console(self, call):
        """Call a function of hashed_jobs.py."""
        return self.sis("console", "--script", "-c", f"import hashed_jobs; hashed_jobs.{call}")

    def hashes(self, *arguments):
        command = new_python("-S", "-m", "returnn_dist_compat", "hashes", *arguments)
        return run(command, {"PYTHONPATH": "recipe"}, cwd=self.folder)

    def listing(self):
        return json.loads(self.hashes("--json").output)

    def keep_all(self):
        return self.hashes("--keep", *(f"--accept={it['id']}" for it in self.listing()["values"]))

    def pins(self):
        return self.listing()["pins"]

    def jobs(self):
        return sorted(self.folder.glob("work/hashed_jobs/*"))

    def state(self):
        links = [path for top in ("alias", "output") for path in self.folder.glob(f"{top}/*")]
        return {path: os.readlink(path) for path in links if path.is_symlink()}, self.jobs()

    def folder_of(self, alias):
        return (self.folder / "alias" / alias).resolve()

    def clean(self, job):
        """As `sis clean` does."""
        names = [path.name for path in job.iterdir() if path.name not in ("output", "info")]
        run(["tar", "--remove-files", "-czf", "finished.tar.gz", *names], cwd=job)
        assert not (job / "job.save").exists()


def on(*dates):
    return pytest.mark.parametrize("setup", dates, indirect=True)


def upgraded(setup, config, by_stock=False, **how):
    """Run the config, and change the library. Returns the folders and the links."""
    setup.configure(config)
    passed(setup.stock(**how) if by_stock else setup.manager(**how))
    setup.install("2.0")
    return setup.state()


def stops(setup, *texts, **options):
    before = setup.state()
    result = failed(setup.manager(**options), "hashes --keep", "hashes --renew", *texts)
    assert setup.state() == before
    assert "Traceback" not in result.output
    return result


def stops_until_all_is_kept(setup, **options):
    for count in range(5):
        if setup.manager(**options).code == 0:
            return count
        passed(setup.keep_all())
    pytest.fail("it still stops")
