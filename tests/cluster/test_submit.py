"""The scripts in jobs/, with what `make dist` builds, from a folder that holds nothing."""

import json
import shutil
import sys

import pytest

from tests.cluster.machines import ROOT, SPARK_BIN, environment, new_python, run

pytestmark = pytest.mark.slow


def submit(site, options, job, *flags, **env):
    empty = site.folder / f"empty-{job}"
    empty.mkdir()
    command = [SPARK_BIN / "spark-submit", "--master", "local-cluster[2,1,2048]", *options]
    command += ["--properties-file", ROOT / "conf/cluster.properties", "--executor-memory", "1g"]
    command += ["--conf", "spark.executor.cores=1", shutil.copy(ROOT / f"jobs/{job}.py", site.folder)]
    # local-cluster's workers write into Spark's home, which must not be the one that is installed.
    home = site.folder / f"spark-{job}"
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(SPARK_BIN.parent / name)
    env = environment(SPARK_HOME=home, **env)
    said = run([*command, "--config", "job.toml", *flags, "--json"], empty, env)
    return json.loads(next(line for line in said.splitlines() if line.startswith('{"')))


def test_fit_with_py_files_and_encode_with_archives(site, dist, node_python):
    model, settings = site.shared / "model", site.driver / "job.toml"
    options = ["--py-files", dist / "sparkpool.zip", "--files", f"{settings},{site.toy.vectors}"]
    fitted = submit(site, options, "fit", "--model", model, PYSPARK_PYTHON=node_python)
    assert fitted["fitted"]["corpus"]["texts"] == len(site.expected)

    shutil.make_archive(site.driver / "model", "zip", model)
    archives = f"{dist}/environment.tar.gz#environment,{site.driver}/model.zip#model"
    bare = new_python(site.folder / "bare", borrows=False)
    encoded = submit(
        site,
        ["--archives", archives, "--files", settings],
        "encode",
        *("--output", site.shared / "features"),
        PATH=f"{bare.parent}:{environment()['PATH']}",
        PYSPARK_DRIVER_PYTHON=sys.executable,
        PYSPARK_PYTHON="./environment/bin/python",
    )
    assert (encoded["writer"], encoded["ran_on"]) == ("arrow", "spark")
    site.check_features(site.shared / "features")
    shutil.rmtree(site.folder / "spark-encode/work")  # each executor has unpacked the environment there


def test_a_command_runs_where_sparks_api_mode_is_connect(site, toy):
    # SPARK_TESTING gives the server a free port.
    env = environment(PYTHONPATH=ROOT, SPARK_TESTING=1, SPARK_API_MODE="connect")
    env["SPARK_SUBMIT_OPTS"] += " -Dspark.connect.grpc.binding.address=127.0.0.1"
    command = [sys.executable, "-m", "sparkpool", "encode", "--master", "local[1]", "--model", toy.model]
    said = run([*command, "--input", site.shared / "corpus", "--output", "connected"], site.driver, env)
    assert "240 rows" in said and "on Spark" in said
