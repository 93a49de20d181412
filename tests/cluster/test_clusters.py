"""Every job on a standalone cluster and through Spark Connect.

Executors see neither the checkout nor the driver's folder, and nobody has a home to write to.
"""

import json
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest

from sparkpool import Encoder, PoolingVectorizer, Predictor, SparkpoolError, read_features
from sparkpool.spark import session
from tests.cluster.jobs import ROWS, UNSHARED, Site, check_notebook, notebook_job
from tests.cluster.machines import (
    SPARK_BIN,
    confined,
    environment,
    free_ports,
    listens,
    new_python,
    running,
    wait_until,
)


def on_standalone(site, jobs, request):
    """By spark-submit --py-files, with a driver that has no install either."""
    python, package = map(request.getfixturevalue, ("node_python", "package_zip"))
    env, (port,) = environment(HOME=site.home, PYSPARK_PYTHON=python), free_ports(1)
    url, loopback = f"spark://127.0.0.1:{port}", ["--host", "127.0.0.1", "--webui-port", "0"]
    with ExitStack() as stack:
        command = [SPARK_BIN / "spark-class", "org.apache.spark.deploy.master.Master", "--port", port]
        master = stack.enter_context(running([*command, *loopback], site.folder, env))
        wait_until(lambda: listens(port), master)
        for number in range(2):
            command = [SPARK_BIN / "spark-class", "org.apache.spark.deploy.worker.Worker", url, *loopback]
            command += ["--cores", "1", "--memory", "1g", "--work-dir", site.folder / f"worker-{number}"]
            stack.enter_context(running(site.on_a_node(command), site.folder, env))
        wait_until(lambda: master.log.read_text().count("Registering worker") >= 2, master)
        submit = [SPARK_BIN / "spark-submit", "--master", url, "--py-files", package]
        submit += ["--conf", "spark.task.maxFailures=1"]  # the jobs that must fail do so at once
        driver = confined(submit, [site.home])
        return site.run_in_one_session(driver, jobs, env | {"TMPDIR": str(site.driver / "tmp")})


def through_connect(site, jobs, request):
    """From a read-only install, which by itself sends its package to a server that has an older one."""
    python, installed = new_python(site.folder / "server"), request.getfixturevalue("installed")
    outdated = next(site.folder.glob("server/lib/*/site-packages")) / "sparkpool"
    outdated.mkdir()
    (outdated / "__init__.py").write_text('__version__ = "0.0.1"')
    (port,) = free_ports(1)
    command = [SPARK_BIN / "spark-submit", "--master", "local[2]"]
    command += ["--conf", "spark.connect.grpc.binding.address=127.0.0.1"]
    command += ["--conf", f"spark.connect.grpc.binding.port={port}"]
    command += ["--conf", f"spark.sql.warehouse.dir={site.shared}/warehouse"]
    command += ["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]
    env = environment(HOME=site.home, PYSPARK_PYTHON=python)
    with running(site.on_a_node(command), site.folder, env) as server:
        wait_until(lambda: listens(port), server)
        client = confined([installed], [site.home, installed.parents[1]])
        env = environment(HOME=site.home, TMPDIR=site.driver / "tmp", SPARK_REMOTE=f"sc://127.0.0.1:{port}")
        return site.run_in_one_session(client, site.run_job() | jobs, env)


@pytest.fixture(scope="module", params=[on_standalone, through_connect])
def ran(request, tmp_path_factory, toy):
    site = Site(tmp_path_factory.mktemp("site"), toy)
    jobs = site.all_jobs() | site.api_job() | site.teaching_job()
    if request.param is through_connect:  # tests/spark runs it on a classic session
        jobs["notebook"] = notebook_job(site.shared / "notebook")
    return site, request.param(site, jobs | site.unshared_jobs(), request)


@pytest.mark.slow
@pytest.mark.parametrize("job", ["arrow", "spark", "stream"])
def test_the_features_are_those_of_a_local_fit(ran, job):
    site, outcomes = ran
    assert outcomes["fit"].summary["status"] == outcomes[job].summary["status"] == "written"
    site.check_features(site.shared / job)


@pytest.mark.slow
def test_the_embedded_engine_gives_the_same_features(ran, cli, tmp_path, monkeypatch):
    (site, outcomes), own = ran, ("--model", tmp_path / "model")
    monkeypatch.chdir(site.driver)
    embedded = [cli(*site.main_jobs(out=tmp_path)[job], *own).summary["ran_on"] for job in ("fit", "arrow")]
    assert (embedded, [outcomes[job].summary["ran_on"] for job in ("fit", "arrow")]) == (
        ["local"] * 2,
        ["spark"] * 2,
    )
    (here, ids), (there, same_ids) = (read_features(folder / "arrow") for folder in (tmp_path, site.shared))
    np.testing.assert_allclose(
        there[same_ids.id.argsort()], here[ids.id.argsort()], atol=1e-6, equal_nan=False
    )


@pytest.mark.slow
def test_a_compacted_stream_goes_on(ran):
    _, outcomes = ran
    assert outcomes["compact"].summary["status"] == "written"
    assert outcomes["stream again"].summary["status"] == "up to date"


@pytest.mark.slow
def test_learning_gives_the_predictions_of_this_process(ran):
    site, outcomes = ran
    assert (outcomes["train"].summary["rows"], outcomes["predict"].summary["rows"]) == (ROWS - 40, ROWS)
    predicted = pd.read_parquet(site.shared / "predictions").astype({"id": int}).sort_values("id")
    local = Predictor.load(site.driver / "predictor").predict(site.toy.texts(ROWS))
    assert list(predicted.prediction) == list(local)
    hits = (predicted.prediction == predicted.label)[:40]
    assert outcomes["evaluate"].summary["accuracy"] == pytest.approx(hits.mean())
    if "run" in outcomes:
        assert outcomes["run"].summary["results"][0]["score"] > 0.6


@pytest.mark.slow
def test_executors_teach_the_table_that_this_process_does(ran):
    site, outcomes = ran
    assert outcomes["teach"].summary["status"] == "written"
    texts = site.toy.texts(ROWS)
    expected = PoolingVectorizer(teacher=site.driver / "teacher").fit_transform(texts)
    np.testing.assert_allclose(Encoder.load(site.driver / "taught").encode(texts), expected, atol=1e-3)


@pytest.mark.slow
def test_the_python_api(ran):
    site, outcomes = ran
    site.check_api(outcomes["api"])
    if "notebook" in outcomes:
        check_notebook(site.shared / "notebook", json.loads(outcomes["notebook"].out.splitlines()[-1]))


@pytest.mark.slow
@pytest.mark.parametrize("output", UNSHARED)
def test_an_output_that_executors_do_not_share_is_an_error(ran, output):
    site, outcomes = ran
    assert outcomes[output].refused("the driver and all executors share")
    assert not list(site.folder.rglob("*unshared*"))


def test_a_connect_server_that_is_not_there_is_named(monkeypatch):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0.2)
    (port,) = free_ports(1)
    with pytest.raises(SparkpoolError, match=f"No Spark Connect server answers at 127.0.0.1:{port}"):
        session.start_session(f"sc://127.0.0.1:{port}")
