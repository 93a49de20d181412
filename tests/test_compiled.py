import os
import resource
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from pathlib import Path

import pytest

import sparkpool

SCRIPT = """
from sparkpool.compiled import compiled

@compiled
def double(number):
    return 2 * number

print(double(21), sum(double.stats.cache_hits.values()))
"""


def run_cached(script, file_size_limit=None):
    """What the script prints: its result, and how often it found its function in the cache."""
    env = os.environ | {"NUMBA_CACHE_DIR": str(script.parent / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    limit = file_size_limit and partial(resource.setrlimit, resource.RLIMIT_FSIZE, (file_size_limit,) * 2)
    return subprocess.check_output([sys.executable, script], env=env, text=True, preexec_fn=limit).split()


def test_a_full_disk_neither_stops_the_work_nor_revives_older_machine_code(save, tmp_path):
    assert run_cached(save("script.py", SCRIPT)) == ["42", "0"]
    (index,), (code,) = (list(tmp_path.rglob(pattern)) for pattern in ("*.nbi", "*.nbc"))
    room_for_the_index_alone = (index.stat().st_size + code.stat().st_size) // 2
    changed = save("script.py", SCRIPT.replace("2 * number", "30 * number"))
    assert run_cached(changed, room_for_the_index_alone) == ["630", "0"]
    assert run_cached(changed) == ["630", "0"]


def test_a_change_to_another_module_of_the_package_is_compiled(save, tmp_path):
    (package := tmp_path / "sparkpool").mkdir()
    for name in ("compiled.py", "progress.py"):
        shutil.copy(Path(sparkpool.__file__).with_name(name), package)
    (package / "__init__.py").touch()
    script = save("script.py", "from sparkpool.factor import FACTOR" + SCRIPT.replace("2 *", "FACTOR *"))
    for factor, expected in (2, ["42", "0"]), (2, ["42", "1"]), (30, ["630", "0"]):
        (package / "factor.py").write_text(f"FACTOR = {factor}")
        assert run_cached(script) == expected


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_compiled_again(save, tmp_path, pattern):
    run_cached(script := save("script.py", SCRIPT))
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(file.read_bytes()[:100])
    assert [run_cached(script), run_cached(script)] == [["42", "0"], ["42", "1"]]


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


@pytest.mark.slow
def test_workers_that_import_from_zip_files_compile_once_between_them(tmp_path):
    """As with --py-files, each has its own copy of the zip file."""

    def start(name):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(zipfile.ZipInfo("zipped.py"), SCRIPT)
        script = f"import sys; sys.path.append({str(tmp_path / name)!r}); import zipped"
        env = os.environ | {"TMPDIR": str(tmp_path)}
        return subprocess.Popen([sys.executable, "-c", script], env=env, stdout=subprocess.PIPE, text=True)

    workers = [start(f"{number}.zip") for number in range(3)]
    assert sorted(worker.communicate()[0] for worker in workers) == ["42 0\n", "42 1\n", "42 1\n"]

    (tmp_path / f"sparkpool.compiled.{os.getuid()}").chmod(0o777)
    assert start("later.zip").communicate()[0] == "42 0\n", "code that others could have written was run"
