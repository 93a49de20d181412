"""Settings, vectors, input, models and features on a real S3 server: SeaweedFS, on loopback."""

import json
import os
import shutil
import sys

import pandas as pd
import pytest
from pyarrow.fs import S3FileSystem

from sparkpool import Encoder, SparkpoolError
from sparkpool.store import lock
from sparkpool.store.location import Location
from tests.cluster.jobs import METHOD, ROWS, SETTINGS
from tests.cluster.machines import environment, free_ports, run, running, wait_until

pytestmark = pytest.mark.slow

KEY, SECRET = "test-key", "test-secret"
BUCKET = "s3://bucket"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    """The variables that lead the AWS SDK to the server. They are set in this process too."""
    weed = shutil.which(os.environ.get("SPARKPOOL_WEED", "weed")) or pytest.skip("needs SeaweedFS's weed")
    folder, ports = tmp_path_factory.mktemp("weed"), iter(free_ports(8))
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    chosen = {
        f"{part}.{kind}": next(ports)
        for part in ("master", "volume", "filer", "s3")
        for kind in ("port", "port.grpc")
    }
    command = [weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += ["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"]
    command += ["-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    command += ["-volume.minFreeSpace=0", "-volume.preStopSeconds=0"]
    command += [f"-{flag}={port}" for flag, port in chosen.items()]
    endpoint = f"http://127.0.0.1:{chosen['s3.port']}"
    variables = {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def takes_files():
        S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True).create_dir(
            "bucket"
        )
        Location.of(f"{BUCKET}/ready").write_bytes(b"yes")
        return True

    with pytest.MonkeyPatch.context() as patch, running(command, folder, environment(**variables)) as server:
        for name, value in variables.items():
            patch.setenv(name, value)
        wait_until(takes_files, server)
        yield variables


@pytest.fixture(scope="module")
def outcomes(aws, site):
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
    jobs = site.all_jobs(f"{BUCKET}/job.toml", BUCKET)
    jobs |= {"again": jobs["arrow"], "overwrite": [*jobs["arrow"], "--overwrite"]}
    return site.run_in_one_session([sys.executable], jobs, environment(**aws))


@pytest.mark.parametrize("job", ["arrow", "stream"])
def test_the_features_are_those_of_a_local_fit(site, outcomes, job):
    assert outcomes["fit"].summary["status"] == outcomes[job].summary["status"] == "written"
    site.check_features(f"{BUCKET}/{job}")
    assert sorted(pd.read_parquet(f"{BUCKET}/{job}").id.astype(int)) == list(range(ROWS))


def test_reruns_leave_one_result_and_nothing_beside_it(outcomes):
    statuses = [
        outcomes[name].summary["status"] for name in ("again", "overwrite", "compact", "stream again")
    ]
    assert statuses == ["up to date", "written", "written", "up to date"]
    assert not [file for file in Location.of(BUCKET).files() if "/." in file.location.path]


def test_learning(outcomes):
    assert outcomes["evaluate"].summary["rows"] == 40
    assert outcomes["predict"].summary["rows"] == ROWS
    assert outcomes["run"].summary["results"][0]["score"] > 0.6


def test_sparks_writer_names_the_connector_that_it_lacks(outcomes):
    assert outcomes["spark"].refused("S3AFileSystem", "--writer arrow")


def test_a_lease_refuses_a_second_job_and_outlives_no_owner(aws, toy, monkeypatch):
    monkeypatch.setattr(lock, "LEASE_SECONDS", 6.0)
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


def test_train_finds_the_model_by_the_options_of_the_features_uri(aws, site, outcomes):
    """The variables lead to a closed port here, so only the URI knows the server and the secret."""
    closed = f"http://127.0.0.1:{free_ports(1)[0]}"
    env = environment(**aws | {"AWS_ENDPOINT_URL": closed, "AWS_ENDPOINT_URL_S3": closed})
    uri = f"s3://{KEY}:{SECRET}@bucket/arrow?region=us-east-1&endpoint_override={aws['AWS_ENDPOINT_URL']}"
    flags = ["--features", uri, "--label", "label", "--c", "1", "--predictor", "local"]
    run([sys.executable, "-m", "sparkpool", "train", *flags], site.driver, env)
    assert SECRET not in (site.driver / "local/_manifest.json").read_text()


def test_wrong_credentials_are_a_users_mistake_and_stay_out_of_the_message(aws):
    with pytest.raises(SparkpoolError, match="Cannot read s3://bucket/model") as raised:
        Encoder.load(f"s3://{KEY}:wrong-secret@bucket/model")
    assert "wrong-secret" not in str(raised.value)
