import sysconfig
import venv

import pytest
from support.cluster import IPV4, two_hosts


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
