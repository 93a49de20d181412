import subprocess

import pytest

from scripts.dist import build_wheel
from sparkpool.spark.shipping import write_package
from tests.cluster.jobs import Site
from tests.cluster.machines import new_python


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="session")
def package_zip(tmp_path_factory):
    return write_package(tmp_path_factory.mktemp("zip") / "sparkpool.zip")


@pytest.fixture(scope="session")
def installed(tmp_path_factory, wheel):
    """A Python with the wheel."""
    return new_python(tmp_path_factory.mktemp("installed"), wheel)


@pytest.fixture(scope="session")
def node_python(tmp_path_factory):
    """A Python with the dependencies alone."""
    python = new_python(tmp_path_factory.mktemp("node"))
    assert subprocess.run([python, "-I", "-c", "import sparkpool"], capture_output=True).returncode
    return python


@pytest.fixture(scope="module")
def site(tmp_path_factory, toy):
    return Site(tmp_path_factory.mktemp("site"), toy)
