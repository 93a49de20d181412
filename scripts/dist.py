"""Builds, in the given folder, what spark-submit takes: `python scripts/dist.py dist`.

sparkpool.zip        for --py-files, where the nodes have the dependencies
environment.tar.gz   for --archives, where they have only a Python of this version, on this kind of machine
sparkpool-*.whl      for an image
"""

import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement

from sparkpool.spark.shipping import write_package

ROOT = Path(__file__).resolve().parents[1]

# Unlike a virtual environment, it works wherever Spark unpacks it.
LAUNCHER = """#!/bin/sh
home=$(cd "$(dirname "$0")/.." && pwd)
PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}$home/lib" exec python{0}.{1} -s "$@"
"""


def run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def build_wheel(folder: Path) -> Path:
    for old in folder.glob("sparkpool-*"):
        old.unlink()
    run("build", "--quiet", "--outdir", folder, ROOT)
    return next(folder.glob("sparkpool-*.whl"))


def pack_environment(wheel: Path, file: Path) -> None:
    """With the versions that are installed here, and without PySpark, which the cluster brings."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    declared = [*project["dependencies"], *extras["delta"], *extras["hdfs"]]
    names = {Requirement(line).name for line in declared} - {"pyspark"}
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        install = [
            "pip",
            "install",
            "--quiet",
            "--no-compile",
            "--no-warn-conflicts",
            "--target",
            home / "lib",
        ]
        run(*install, "--no-deps", wheel)
        run(*install, "--upgrade", *(f"{name}=={version(name)}" for name in sorted(names)))
        (home / "bin").mkdir()
        (home / "bin/python").write_text(LAUNCHER.format(*sys.version_info))
        (home / "bin/python").chmod(0o755)
        with tarfile.open(file, "w:gz", compresslevel=1) as archive:
            for name in ("bin", "lib"):
                archive.add(home / name, name)


if __name__ == "__main__":
    output = Path(sys.argv[1])
    output.mkdir(parents=True, exist_ok=True)
    write_package(output / "sparkpool.zip")
    pack_environment(build_wheel(output), output / "environment.tar.gz")
    print(*sorted(output.iterdir()), sep="\n")
