import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def folder_from(variable):
    if not os.environ.get(variable):
        pytest.skip(f"set {variable} to run this test")
    return Path(os.environ[variable]).absolute()


@pytest.fixture(scope="session")
def data_folder():
    """The public corpora and vector files that docs/testing.md lists."""
    return folder_from("SPARKPOOL_DATA")


@pytest.fixture(scope="session")
def lg_folder():
    """spaCy's en_core_web_lg."""
    return folder_from("SPARKPOOL_LG")
