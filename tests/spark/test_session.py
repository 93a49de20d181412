import os
import runpy
import sys

import pytest

from sparkpool import SparkpoolError
from sparkpool.spark import session
from tests.cluster.machines import ROOT


@pytest.mark.parametrize(
    ("spark_version", "own", "beside", "chosen"),
    [("4.0.0", 21, 17, "own"), ("4.0.0", 11, 17, "jvm"), ("3.5.6", 21, 17, "jvm"), ("3.5.6", 21, 21, None)],
)
def test_the_users_java_is_taken_if_spark_can_use_it(
    save, tmp_path, monkeypatch, spark_version, own, beside, chosen
):
    for home, version in {"own": own, "java/lib/jvm": beside}.items():
        save(f"{home}/bin/java", f"#!/bin/sh\necho 'openjdk version \"{version}.0.1\"' >&2").chmod(0o755)
    monkeypatch.setattr("pyspark.__version__", spark_version)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "own"))
    if chosen:
        session._find_java()
        assert os.path.basename(os.environ["JAVA_HOME"]) == chosen
    else:
        with pytest.raises(SparkpoolError, match=r"needs Java 8, 11 or 17, and .* is version 21"):
            session._find_java()


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("*.py")), ids=lambda job: job.stem)
def test_a_job_raises_system_exit_only_if_it_fails(job, monkeypatch):
    codes = [2, 0]
    monkeypatch.setattr("sparkpool.cli.main.main", lambda arguments, on_spark: codes.pop())
    runpy.run_path(job)
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(job)
