"""sparkpool installed outside the checkout."""

import json
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.cluster.machines import ROOT, confined, environment, new_python, run

pytestmark = pytest.mark.slow


def test_the_wheel_holds_the_whole_package_and_its_licence(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    files = (file for file in (ROOT / "sparkpool").rglob("*.*") if "__pycache__" not in file.parts)
    packaged = {name for name in names if ".dist-info/" not in name}
    assert packaged == {file.relative_to(ROOT).as_posix() for file in files}
    assert {"sparkpool/py.typed", "sparkpool/learning/evaluation/report.html"} <= packaged
    assert any(name.endswith("/licenses/LICENSE") for name in names)


def test_the_demo_runs_from_the_wheel_read_only_and_with_no_home(installed, site):
    words = ["the", "of", "a", "to", "is", "in", "and", "array", "if", "this", "data", "column"]
    rows = list(site.toy.table.values())
    (site.driver / "words.txt").write_text(
        "".join(f"{w} {' '.join(map(str, rows[n]))}\n" for n, w in enumerate(words))
    )
    command = [installed.with_name("sparkpool"), "demo", "--vectors", "words.txt", "--json"]
    said = run(confined(command, [site.home, installed.parents[1]]), site.driver, environment(HOME=site.home))
    summary = json.loads(said.splitlines()[-1])
    assert summary["encode"]["rows"] > 10_000
    assert Path(summary["evaluate"]["report"]).exists()


def test_a_git_url_installs_what_the_commit_holds(site, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a clone")
    python = new_python(tmp_path, f"git+{ROOT.as_uri()}")
    committed = subprocess.check_output(
        ["git", "ls-tree", "-r", "--name-only", "HEAD", "sparkpool"], cwd=ROOT
    )
    packages = next(tmp_path.glob("lib/*/site-packages"))
    assert not [name for name in committed.decode().split() if not (packages / name).exists()]
    said = run(
        [python.with_name("sparkpool"), "inspect", site.toy.model, "--json"], site.driver, environment()
    )
    assert json.loads(said)["width"] == 8


def test_without_java_the_way_out_is_named(installed, site):
    env = environment(PATH=installed.parent)
    env.pop("JAVA_HOME", None)
    command = [installed.with_name("sparkpool"), "fit", "--config", "job.toml", "--model", "unmade"]
    command += ["--master", "local"]
    said = run(command, site.driver, env, code=2)
    assert "Spark needs Java 17" in said and "openjdk" in said and "Traceback" not in said
    assert not list(site.driver.glob("*unmade*"))
