import os
import subprocess
import sys

import pytest

SCRIPT = """
from sparkpool.compiled import compiled

@compiled
def double(number):
    return 2 * number

print(double(21), sum(double.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_each_kind_of_processor_has_its_own_cache(save, tmp_path):
    def run(**variables):
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), **variables}
        return subprocess.check_output([sys.executable, script], env=env, text=True).split()

    script = save("script.py", SCRIPT)
    assert [run(), run(NUMBA_CPU_NAME="generic"), run()] == [["42", "0"], ["42", "0"], ["42", "1"]]
    assert len(list(tmp_path.rglob("*.nbi"))) == 2
