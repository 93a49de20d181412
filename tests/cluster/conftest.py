import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.dist import build_wheel
from sparkpool.spark.shipping import write_package
from tests.cluster import servers
from tests.cluster.jobs import Site
from tests.cluster.machines import ROOT, new_python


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


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """What `make dist` builds. That takes a minute, so SPARKPOOL_DIST may name a folder that has it."""
    if built := os.environ.get("SPARKPOOL_DIST"):
        yield Path(built).absolute()
        return
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, ROOT / "scripts/dist.py", folder], check=True)
    yield folder
    shutil.rmtree(folder)  # pytest keeps the folders of its last runs, and this one is large


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    with servers.hdfs_server(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


@pytest.fixture(scope="session")
def yarn(tmp_path_factory, hdfs):
    """Its containers find a Python that has no packages at all."""
    bare = new_python(tmp_path_factory.mktemp("bare"), borrows=False)
    path = f"{bare.parent}:{os.defpath}"
    with servers.yarn_server(tmp_path_factory.mktemp("yarn"), hdfs, path) as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    with servers.kafka_server(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with servers.s3_server(tmp_path_factory.mktemp("weed")) as variables:
        yield variables
