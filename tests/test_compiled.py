import os
import subprocess
import sys
from pathlib import Path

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


@pytest.mark.slow
@pytest.mark.parametrize("table", ["words", "subwords"])
def test_a_later_encode_compiles_nothing_and_imports_neither_pandas_nor_scipy(table, save, tmp_path):
    script = (
        "import sys; from sparkpool.cli.main import main; assert main(sys.argv[1:]) == 0; "
        "print(sorted({'pandas', 'scipy.linalg'} & sys.modules.keys()))"
    )
    flags = ["--model", Path(__file__).parent / f"stored/model-1-{table}", "--output", tmp_path / "out"]
    flags += ["--input", save("in.csv", "text,n\nthe cats zebra,1\n,2\n"), "--overwrite"]
    for _ in range(2):
        done = subprocess.run(
            [sys.executable, "-c", script, "encode", *flags], capture_output=True, text=True
        )
    assert done.stdout.splitlines()[-1] == "[]" and "Compiling" not in done.stderr
