"""The jobs on YARN and HDFS, with the environment from `make dist` on nodes that have only a bare Python."""

import json
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sparkpool import TextRegressor, read_features
from sparkpool.cli.main import main
from sparkpool.matching.match_job import EXACT_TEXTS
from tests.cluster.jars import as_options
from tests.cluster.jobs import METHOD, ROWS, SETTINGS, Site
from tests.cluster.machines import PATIENCE, ROOT, SPARK_BIN, environment, running
from tests.cluster.servers import SMALL_YARN_JOB, USER
from tests.conftest import Outcome

pytestmark = pytest.mark.cluster

SHARDS = 30  # a task has a file open for each, which leaves time to kill it while it writes


def submitting(yarn, dist, mode, folder, *arguments, archives=()):
    command = [SPARK_BIN / "spark-submit", "--master", "yarn", "--deploy-mode", mode]
    command += ["--properties-file", ROOT / "conf/cluster.properties", *as_options(SMALL_YARN_JOB)]
    command += ["--archives", ",".join([f"{dist}/environment.tar.gz#environment", *archives])]
    command += ["--conf", "spark.pyspark.python=./environment/bin/python"]
    if mode == "client":
        command += ["--conf", f"spark.pyspark.driver.python={sys.executable}"]
    return running(
        [*command, *arguments], folder, environment(HADOOP_CONF_DIR=yarn.conf, HADOOP_USER_NAME=USER)
    )


def check_success(process, yarn):
    assert process.wait(PATIENCE) == 0, process.log.read_text()[-4000:] + yarn.logs()[-6000:]


def kill_an_executor_while_it_writes(hdfs, yarn, path, process):
    client, deadline = hdfs.client(), time.monotonic() + PATIENCE
    while process.poll() is None and time.monotonic() < deadline:
        if client.glob_status(f"{path}/.killed*/shard=*/*"):
            return yarn.kill_an_executor()
        time.sleep(0.1)


@pytest.fixture(scope="module")
def selecting(tmp_path_factory, toy):
    """What `filter` and `match` read. Both engines get the same, so their rows must be equal to the bit."""
    folder, texts = tmp_path_factory.mktemp("selecting"), toy.texts(ROWS)
    shutil.copytree(toy.model, folder / "model")
    TextRegressor(model=toy.model).fit(texts, list(map(len, texts))).predictor_.save(folder / "length")
    many = [f"{text} {number}" for number, text in enumerate(toy.texts(EXACT_TEXTS + 1, seed=1))]
    pd.DataFrame({"id": range(len(many)), "text": many}).to_parquet(folder / "many.parquet")
    return folder


def selecting_jobs(given, out):
    """The searched corpus is just too large for an exact search, so executors open the faiss index too."""
    rows = ["--input", f"{out}/corpus", "--id", "id", "--output"]
    searched = ["--against", f"{given}/many.parquet", "--model", f"{given}/model"]
    return {
        "filter": [
            "filter",
            *rows,
            f"{out}/filter",
            "--predictor",
            f"{given}/length",
            "--keep-share",
            "0.25",
        ],
        "match": ["match", *rows, f"{out}/match", *searched],
    }


@dataclass
class Application:
    site: Site
    path: str  # its folder on HDFS
    results: Path  # a local copy of that folder
    outcomes: dict
    log: str


@pytest.fixture(scope="module", params=["cluster", pytest.param("client", marks=pytest.mark.long)])
def ran(request, tmp_path_factory, toy, selecting, hdfs, yarn, dist):
    """All jobs in one application, since each one takes long to start."""
    site = Site(tmp_path_factory.mktemp("site"), toy)
    rows = pd.DataFrame({"id": range(ROWS), "shard": np.arange(ROWS) % SHARDS, "text": toy.texts(ROWS)})
    rows.to_parquet(site.shared / "sharded.parquet")
    (site.shared / "damaged.jsonl").write_text('{"id": 0, "text": "w1"}\n{"id": 1, "te\n')
    shutil.copytree(selecting, site.shared / "selecting")
    path = hdfs.new_folder(site.shared)
    out = f"hdfs://{path}"
    settings = SETTINGS.format(shared=out, method=METHOD)
    for name in ("model", "predictor"):
        settings = settings.replace(f'"{name}"', f'"{out}/{name}"')
    (site.driver / "job.toml").write_text(settings)

    encode = ["encode", "--config", "job.toml", "--input"]
    jobs = site.all_jobs(out=out, where=False) | {
        "damaged": [
            *encode,
            f"{out}/damaged.jsonl",
            "--output",
            f"{out}/damaged",
            "--bad-rows",
            "quarantine",
        ],
        "killed": [*encode, f"{out}/sharded.parquet", "--output", f"{out}/killed", "--partition-by", "shard"],
    }
    if request.param == "cluster":  # The short form runs this mode, so it has only the main jobs.
        jobs = {name: jobs[name] for name in ("fit", "arrow", "train", "predict", "damaged", "killed")}
    jobs |= selecting_jobs(f"{out}/selecting", out)
    (site.driver / "jobs.json").write_text(json.dumps(jobs))
    script = [ROOT / "tests/cluster/one_session.py", site.driver / "jobs.json", site.driver / "out.json"]
    with submitting(
        yarn, dist, request.param, site.driver, "--files", "job.toml,vectors.txt", *script
    ) as job:
        kill_an_executor_while_it_writes(hdfs, yarn, path, job)
        check_success(job, yarn)
    outcomes = {name: Outcome(*each) for name, each in json.loads(script[2].read_text()).items()}
    results = hdfs.download(path, site.folder / "results")
    return Application(site, path, results, outcomes, job.log.read_text() + yarn.logs())


@pytest.fixture(scope="module")
def embedded(tmp_path_factory, toy, selecting):
    """The folder of the same jobs on the embedded engine."""
    site = Site(tmp_path_factory.mktemp("embedded"), toy)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(site.driver)
        for name in ("fit", "arrow", "train", "predict"):
            assert main(site.all_jobs(where=False)[name]) == 0
        for job in selecting_jobs(selecting, site.shared).values():
            assert main(job) == 0
    return site.shared


def features_by_id(folder):
    matrix, columns = read_features(folder)
    ids = columns.id.astype(int)
    assert sorted(ids) == list(range(ROWS))
    return matrix[ids.argsort()]


def test_the_features_are_those_of_the_embedded_engine(ran, embedded):
    # compact only copies files, which the driver does by itself.
    assert {ran.outcomes[job].summary["ran_on"] for job in ran.outcomes.keys() - {"compact"}} == {"spark"}
    for job in ran.outcomes.keys() & {"arrow", "spark", "stream"}:
        found, expected = features_by_id(ran.results / job), features_by_id(embedded / "arrow")
        np.testing.assert_allclose(found, expected, atol=1e-6, equal_nan=False)


def test_the_predictions_are_those_of_the_embedded_engine(ran, embedded):
    assert ran.outcomes["train"].summary["rows"] == ran.outcomes["predict"].summary["rows"] == ROWS
    found, expected = (
        pd.read_parquet(folder / "predictions").set_index("id").prediction.to_dict()
        for folder in (ran.results, embedded)
    )
    assert found == expected


@pytest.mark.parametrize(("job", "rows"), [("filter", ROWS // 4), ("match", 5 * ROWS)])
def test_the_chosen_rows_are_those_of_the_embedded_engine(ran, embedded, job, rows):
    found, expected = (
        sorted(pd.read_parquet(folder / job).itertuples(index=False)) for folder in (ran.results, embedded)
    )
    assert found == expected and len(found) == rows
    assert not ran.outcomes["match"].summary["exact"]


def test_a_killed_container_changes_no_feature_and_leaves_no_file_behind(ran, embedded):
    assert "Lost task" in ran.log
    found, expected = features_by_id(ran.results / "killed"), features_by_id(embedded / "arrow")
    np.testing.assert_allclose(found, expected, atol=1e-6, equal_nan=False)
    assert sorted(pd.read_parquet(ran.results / "killed").id) == list(range(ROWS))
    assert not list(ran.results.rglob(".*"))


def test_tasks_write_the_parquet_and_the_quarantine_themselves(ran):
    assert ran.outcomes["arrow"].summary["writer"] == "arrow"
    assert ran.outcomes["damaged"].summary["rows"] == 1
    (file,) = ran.results.glob("damaged/_quarantine/*.jsonl")
    assert json.loads(file.read_text())["row"] == 2


def test_files_belong_to_the_jobs_user_and_follow_the_clusters_umask(ran, hdfs):
    for job in ("arrow", "damaged", "killed"):
        found = hdfs.client().list_status(f"{ran.path}/{job}", recursive=True)
        assert {(each.owner, each.permission | (not each.isdir) * 0o110) for each in found} == {(USER, 0o750)}


@pytest.mark.long
@pytest.mark.parametrize("mode", ["client", "cluster"])
def test_a_model_is_found_in_an_archive(toy, hdfs, yarn, dist, tmp_path, mode):
    shutil.make_archive(tmp_path / "model", "zip", toy.model)
    (tmp_path / "in").mkdir()
    (tmp_path / "in/posts.txt").write_text("w1 w2\n")
    path = hdfs.new_folder(tmp_path / "in")
    flags = ["--model", "model", "--input", f"hdfs://{path}/posts.txt", "--output", f"hdfs://{path}/features"]
    with submitting(
        yarn, dist, mode, tmp_path, ROOT / "jobs/encode.py", *flags, archives=["model.zip#model"]
    ) as job:
        check_success(job, yarn)
    matrix, _ = read_features(hdfs.download(f"{path}/features", tmp_path / "features"))
    np.testing.assert_allclose(matrix, toy.means(["w1 w2"]), atol=1e-6, equal_nan=False)
