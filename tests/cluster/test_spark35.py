"""Spark 3.5, in the environment that scripts/spark-env.sh makes."""

import os
import sys

import pytest

from tests.cluster.machines import environment, run

pytestmark = pytest.mark.slow


def test_every_job_and_the_python_api(site, request):
    python = os.environ.get("SPARKPOOL_SPARK35") or pytest.skip("set SPARKPOOL_SPARK35 to run this test")
    install = ["install", "--no-deps", "--ignore-installed", request.getfixturevalue("wheel")]
    run([sys.executable, "-m", "pip", "--python", python, *install], site.folder, environment())
    outcomes = site.run_in_one_session([python], site.all_jobs() | site.api_job(), environment())
    assert all(outcome.summary for outcome in outcomes.values())
    assert outcomes["api"].summary["spark"].startswith("3.5.")
    for job in ("arrow", "spark", "stream"):
        site.check_features(site.shared / job)
    site.check_api(outcomes["api"])
