import pytest

from tests.tables.lake import Lake


@pytest.fixture
def lake(tmp_path, toy, cli):
    return Lake(tmp_path, toy, cli)
