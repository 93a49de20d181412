"""pyarrow's own client for GCS, against an emulator on loopback."""

import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkpool import read_features
from sparkpool.store.location import Location
from tests.cluster.machines import environment, free_ports, listens, running, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def gs(tmp_path_factory):
    """From a name to its URI."""
    (port,) = free_ports(1)

    def uri(name, upload=None):
        uri = f"gs://anonymous@bucket/{name}?scheme=http&endpoint_override=127.0.0.1:{port}"
        if upload:
            Location.of(upload).copy_to(Location.of(uri))
        return uri

    command = [sys.executable, Path(__file__).with_name("gcs_server.py"), port]
    with running(command, tmp_path_factory.mktemp("gcs"), environment()) as server:
        wait_until(lambda: listens(port), server)
        yield uri


def test_zip_parquet_and_globs_work_in_folders_that_have_no_marker(gs, cli, toy, tmp_path):
    with zipfile.ZipFile(tmp_path / "vectors.zip", "w") as archive:
        archive.write(toy.vectors, "vectors.txt")
    for day in "12":
        pd.DataFrame({"text": [f"w{day}"]}).to_parquet(tmp_path / "a.parquet")
        gs(f"posts/day={day}/a.parquet", tmp_path / "a.parquet")
    vectors = gs("vectors.zip", tmp_path / "vectors.zip")
    assert cli("fit", "--vectors", vectors, "--method", "mean", "--model", gs("model")).summary["width"] == 8
    encode = "encode", "--model", gs("model"), "--input", gs("posts/*/*.parquet"), "--output", gs("out")
    statuses = [cli(*encode, *flags).summary["status"] for flags in ([], [], ["--overwrite"])]
    assert statuses == ["written", "up to date", "written"]
    matrix, columns = read_features(gs("out"))
    assert sorted(columns.day) == ["1", "2"]
    np.testing.assert_allclose(matrix, toy.means("w" + columns.day), atol=1e-6)


def test_what_a_killed_job_staged_is_swept(gs, cli, toy):
    Location.of(gs(f"a/.model.staging-{'0' * 32}/b/table")).write_bytes(b"half")
    Location.of(gs("a/.model.lock")).write_bytes(b'{"owner": "killed", "expires": 0}')
    assert cli("fit", "--vectors", toy.vectors, "--method", "mean", "--model", gs("a/model")).code == 0
    assert [child.name for child in Location.of(gs("a")).children()] == ["model"]
