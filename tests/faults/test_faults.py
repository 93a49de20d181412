import pytest

from tests.faults.run import SHORT, run_faults


@pytest.mark.slow
@pytest.mark.parametrize("kind", SHORT)
def test_every_id_comes_out_once_whatever_fails(tmp_path, kind):
    assert run_faults(tmp_path, {kind: SHORT[kind]}, seed=1) == SHORT[kind]
