"""Settings, vectors, input, models and features on a real S3 server: SeaweedFS, on loopback."""

import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from deltalake import write_deltalake

from sparkpool import Encoder, SparkpoolError, read_features
from sparkpool.store import lock, storage
from sparkpool.store.location import Location
from sparkpool.store.manifest import read_manifest
from tests.cluster.jobs import METHOD, ROWS, SETTINGS
from tests.cluster.proxy import proxy_for, refusal
from tests.cluster.servers import S3_KEY, S3_SECRET, s3_server
from tests.feeds import drop

pytestmark = pytest.mark.slow

BUCKET = "s3://bucket"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    """The variables that lead the AWS SDK to the server. They are set in this process too."""
    with s3_server(tmp_path_factory.mktemp("weed")) as variables:
        yield variables


@pytest.fixture
def proxy(aws, monkeypatch):
    """Its `uri(name)` holds all that it takes to reach the bucket through it."""
    monkeypatch.setattr(storage, "RETRY_SECONDS", (0.1,))
    with proxy_for(int(aws["AWS_ENDPOINT_URL"].rpartition(":")[2])) as proxy:
        options = f"region=us-east-1&endpoint_override=http://{proxy.address}"
        proxy.uri = lambda name: f"s3://{S3_KEY}:{S3_SECRET}@bucket/{name}?{options}"
        yield proxy


def test_every_job_runs_there_and_leaves_nothing_beside_its_result(aws, site, cli):
    for file in (*(site.shared / "corpus").iterdir(), site.driver / "vectors.txt"):
        Location.of(file).copy_to(
            Location.of(BUCKET) / ("corpus" if file.suffix == ".csv" else "in") / file.name
        )
    settings = SETTINGS.format(shared=BUCKET, method=METHOD).replace(
        '"vectors.txt"', f'"{BUCKET}/in/vectors.txt"'
    )
    for name in ("model", "predictor"):
        settings = settings.replace(f'"{name}"', f'"{BUCKET}/{name}"')
    Location.of(f"{BUCKET}/job.toml").write_bytes(settings.encode())
    jobs = site.all_jobs(f"{BUCKET}/job.toml", BUCKET, where=False) | site.run_job(
        f"{BUCKET}/job.toml", BUCKET
    )
    jobs |= {"again": jobs["arrow"], "overwrite": [*jobs["arrow"], "--overwrite"]}
    done = {name: cli(*arguments).summary for name, arguments in jobs.items() if name != "spark"}

    for job in ("arrow", "stream"):
        site.check_features(f"{BUCKET}/{job}")
        assert sorted(pd.read_parquet(f"{BUCKET}/{job}").id.astype(int)) == list(range(ROWS))
    statuses = [done[name]["status"] for name in ("again", "overwrite", "compact", "stream again")]
    assert statuses == ["up to date", "written", "written", "up to date"]
    assert done["evaluate"]["rows"] == done["predict"]["rows"] == ROWS
    assert done["run"]["results"][0]["score"] > 0.6
    assert not [file for file in Location.of(BUCKET).files() if "/." in file.location.path]


def test_a_delta_table_follows_another_there(aws, cli, toy):
    def uri(name):
        return f"s3://{S3_KEY}:{S3_SECRET}@bucket/{name}?region=us-east-1&endpoint_override={aws['AWS_ENDPOINT_URL']}"

    def save(ids):
        posts = pd.DataFrame({"id": ids, "text": [f"w{number}" for number in ids]})
        write_deltalake(
            f"{BUCKET}/lake/posts", posts, mode="overwrite", storage_options={"allow_http": "true"}
        )

    encode = "encode", "--model", toy.model, "--id", "id", "--output-format", "delta", "--changed-only"
    save(range(6))
    assert cli(*encode, "--input", uri("lake/posts"), "--output", uri("lake/features")).summary["rows"] == 6
    save(range(1, 8))
    done = cli(*encode, "--input", f"{BUCKET}/lake/posts", "--output", f"{BUCKET}/lake/features").summary
    assert (done["rows"], done["removed_rows"]) == (2, 1)
    matrix, columns = read_features(f"{BUCKET}/lake/features")
    np.testing.assert_allclose(matrix, toy.means([f"w{number}" for number in columns.id]), atol=1e-6)
    assert sorted(columns.id) == list(range(1, 8))
    stored = Location.of(f"{BUCKET}/lake/features").files()
    assert not [file for file in stored if S3_SECRET.encode() in file.location.read_bytes()]


def test_on_spark_the_uri_alone_leads_there_and_its_secret_is_not_stored(proxy, site, cli, toy, tmp_path):
    Encoder.load(toy.model).save(proxy.uri("spark/model"))
    seen, features = [], proxy.uri("spark/features")
    encode = "encode", "--model", proxy.uri("spark/model"), "--input", site.shared / "corpus", "--id", "id"
    assert cli(*encode, "--output", features, "--master", "local[2]").summary["writer"] == "arrow"
    proxy.interfere = seen.append
    flags = "--label", "label", "--c", 1, "--predictor", tmp_path / "predictor", "--where", "id >= 40"
    assert cli("train", "--features", features, *flags).summary["rows"] == ROWS - 40
    assert any("/spark/model/" in head for head in seen)
    assert S3_SECRET not in (tmp_path / "predictor/_manifest.json").read_text()

    # Hadoop would ignore the options, and write to another server.
    assert cli(*encode, "--output", features, "--overwrite", "--writer", "spark").refused("--writer arrow")
    assert len(read_features(features)[0]) == ROWS
    refused = cli(*encode, "--output", f"{BUCKET}/spark/other", "--writer", "spark")
    assert refused.refused("org.apache.hadoop:hadoop-aws", "--writer arrow")


def test_an_outage_that_outlasts_the_clients_own_retries_is_waited_out(proxy):
    """All at once, since pyarrow itself keeps trying for six seconds."""
    content, folder = np.random.default_rng(0).bytes(3 << 20), Location.of(proxy.uri("outage"))
    for name in ("read", "listed/a", "moved"):
        (folder / name).write_bytes(content)
    outages = [
        r"GET \S+/read .*bytes=1048576-",
        r"GET \S+prefix=outage%2Flisted",
        r"PUT \S+/written",
        r"PUT \S+/arrived",
    ]
    ends = {}

    def down_for_a_while(head):
        for pattern in (pattern for pattern in outages if re.search(pattern, head, re.S)):
            if time.monotonic() < ends.setdefault(pattern, time.monotonic() + 8):
                time.sleep(0.05)
                return refusal(503, "SlowDown")

    def read():
        with (folder / "read").open() as file:
            return file.read(1 << 20) + file.read()

    def write():
        with (folder / "written").create() as file:
            file.write(content)
        return (folder / "written").read_bytes()

    def move():
        (folder / "moved").move_to(folder / "arrived")
        return (folder / "moved").exists() or (folder / "arrived").read_bytes()

    proxy.interfere = down_for_a_while
    with ThreadPoolExecutor(4) as pool:
        listed, *results = pool.map(lambda act: act(), [(folder / "listed").files, read, write, move])
    assert len(ends) == 4 and len(listed) == 1 and all(result == content for result in results)


def test_a_file_that_the_server_keeps_refusing_fails_the_run_and_stays_new(proxy, cli, toy, tmp_path):
    for name, ids in {"a.csv": [1], "b.csv": [2, 3]}.items():
        Location.of(drop(tmp_path / name, ids)).copy_to(Location.of(proxy.uri(f"inbox/{name}")))
    stream = (
        "stream",
        "--once",
        "--model",
        toy.model,
        "--input",
        proxy.uri("inbox"),
        "--output",
        tmp_path / "o",
    )
    # pyarrow passes this answer on at once, where it would spend six seconds on each 503.
    proxy.interfere = lambda head: head.startswith("GET /bucket/inbox/b.csv") and refusal(409, "Busy")
    failed = cli(*stream)
    assert failed.code and "b.csv" in failed.err and S3_SECRET not in failed.err
    proxy.interfere = lambda head: None
    assert cli(*stream).summary["quarantined_files"] == 0
    assert sorted(read_features(tmp_path / "o")[1].id) == ["1", "2", "3"]


def test_a_write_that_fails_leaves_the_old_file(proxy):
    (file := Location.of(proxy.uri("kept"))).write_bytes(b"old")
    proxy.interfere = lambda head: head.startswith("PUT") and refusal(403, "AccessDenied")
    with pytest.raises(OSError, match="ACCESS_DENIED"):
        file.write_bytes(b"new")
    assert file.read_bytes() == b"old"


def test_a_table_too_large_for_the_server_to_copy_is_published(proxy, toy):
    too_large = refusal(400, "InvalidRequest")  # what S3 answers above 5 GiB
    proxy.interfere = lambda head: re.search(r"copy-source: \S*table-", head) and too_large
    Encoder.load(toy.model).save(proxy.uri("large"))
    assert Encoder.load(proxy.uri("large")).fingerprint == Encoder.load(toy.model).fingerprint


def test_two_versions_of_a_file_are_never_joined(proxy):
    (file := Location.of(proxy.uri("changing"))).write_bytes(b"old old")
    with file.open() as opened, pytest.raises(OSError, match="replaced"):
        opened.read(4)
        file.write_bytes(b"new new")
        opened.read()


def test_a_manifest_that_is_replaced_between_two_requests_is_read_again(proxy):
    old, once = {"kind": "report", "format_version": 1, "files": []}, threading.Lock()
    new, file = old | {"metrics": {}}, Location.of(f"{BUCKET}/report/_manifest.json")
    file.write_bytes(json.dumps(old).encode())
    proxy.interfere = lambda head: (
        head.startswith("GET /bucket/report/_manifest.json")  # not a listing, which comes before the size
        and once.acquire(blocking=False)
        and file.write_bytes(json.dumps(new).encode())
    )
    assert read_manifest(Location.of(proxy.uri("report"))) == new


def test_a_lease_refuses_a_second_job_and_outlives_no_owner(aws, toy, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 3.0)
    folder, model = Location.of(f"{BUCKET}/locked"), Encoder.load(toy.model)
    first = lock.acquire_lock(folder)
    with pytest.raises(SparkpoolError, match="Another job"):
        model.save(folder)
    first._stopped.set()  # as if killed: the lease stays, and is no longer renewed
    first._renewer.join()
    model.save(folder)
    assert Encoder.load(folder).fingerprint == model.fingerprint
    with pytest.raises(SparkpoolError, match="Another job"):
        first.check()


def test_wrong_credentials_are_a_users_mistake_and_stay_out_of_the_message(aws):
    with pytest.raises(SparkpoolError, match="Cannot read s3://bucket/model") as raised:
        Encoder.load(f"s3://{S3_KEY}:wrong-secret@bucket/model")
    assert "wrong-secret" not in str(raised.value)
