"""HDFS and YARN that demand Kerberos, as most real ones do."""

import json
import os
import sys

import pytest

from tests.cluster import servers
from tests.cluster.jars import as_options
from tests.cluster.kerberos import REALM, kerberos_server
from tests.cluster.machines import ROOT, SPARK_BIN, environment, run
from tests.cluster.servers import SMALL_YARN_JOB, USER
from tests.feeds import check_folder, drop

pytestmark = [pytest.mark.cluster, pytest.mark.long]


@pytest.fixture(scope="module")
def kerberos(tmp_path_factory):
    with kerberos_server(tmp_path_factory.mktemp("kerberos"), USER) as server:
        yield server


@pytest.fixture(scope="module")
def secured(tmp_path_factory, kerberos):
    """The folder of the cluster's settings. The user may write in the root of its HDFS."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in kerberos.variables.items():
            patch.setenv(name, value)
        settings = kerberos.hadoop_settings | {
            "hadoop.user.group.static.mapping.overrides": f"{USER}=supergroup"
        }
        with (
            servers.hdfs_server(tmp_path_factory.mktemp("hdfs"), more=settings) as hdfs,
            servers.yarn_server(tmp_path_factory.mktemp("yarn"), hdfs, os.defpath, more=settings) as yarn,
        ):
            yield yarn.conf


def test_jobs_run_with_a_ticket_a_token_or_a_keytab_and_not_without(toy, kerberos, secured, tmp_path):
    def submit(options, job, *flags, login=kerberos.variables, code=0):
        command = [SPARK_BIN / "spark-submit", *options, ROOT / f"jobs/{job}.py", *flags]
        return run(command, tmp_path, environment(HADOOP_CONF_DIR=secured, **login), code)

    def hdfs_command(*arguments):
        command = servers.java(
            [secured, f"{SPARK_BIN.parent}/jars/*"], "org.apache.hadoop.fs.FsShell", *arguments
        )
        return run(command, tmp_path, environment(**ticket))

    def encode(options, name, **how):
        flags = ["--model", "hdfs:///model", "--input", "hdfs:///posts.csv", "--id", "id"]
        return submit(
            options,
            "encode",
            *flags,
            "--output",
            f"hdfs:///{name}",
            "--summary",
            f"hdfs:///{name}.json",
            **how,
        )

    ticket, local = kerberos.log_in(USER), ["--master", "local[1]"]
    hdfs_command("-put", toy.model, drop(tmp_path / "posts.csv", range(50)), "/")
    assert "kinit" in encode(local, "refused", code=2)

    # Containers get no ticket, only the delegation token that Spark fetches for them.
    yarn = ["--master", "yarn", "--deploy-mode", "cluster", *as_options(SMALL_YARN_JOB)]
    encode([*yarn, "--conf", f"spark.pyspark.python={sys.executable}"], "token", login=ticket)
    # The JVM logs in for itself, and a local task has neither a ticket nor a token.
    said = encode([*local, "--principal", f"{USER}@{REALM}", "--keytab", kerberos.keytab], "keytab")
    assert "HDFS is reached through Spark" in said

    hdfs_command("-get", "/token", "/token.json", "/keytab", "/keytab.json", tmp_path)
    for name, writer in {"token": "arrow", "keytab": "spark"}.items():
        check_folder(toy, tmp_path / name, range(50))
        assert json.loads((tmp_path / f"{name}.json").read_text())["writer"] == writer
    assert set(hdfs_command("-stat", "owner=%u", "/token/*").split()) & {f"owner={USER}", "owner=hadoop"} == {
        f"owner={USER}"
    }
