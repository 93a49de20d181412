import inspect
import json
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
SPARK_FLAGS = ("--where", "--table", "--master", "--writer")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker gets the quick tests that need Spark, so that one JVM starts. Else a file stays together."""
    for item in items:
        on_spark = "spark" in item.fixturenames or "spark" in item.name.partition("[")[2]
        on_spark = on_spark or any(flag in inspect.getsource(item.function) for flag in SPARK_FLAGS)
        is_quick = not item.get_closest_marker("slow")
        item.add_marker(pytest.mark.xdist_group("spark" if on_spark and is_quick else item.path.stem))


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


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session of the tests. Commands that run in this process find it and leave it running."""
    from sparkpool.spark.session import start_session

    warehouse = f"-Dspark.sql.warehouse.dir={tmp_path_factory.mktemp('warehouse')}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "SPARK_SUBMIT_OPTS", f"{warehouse} -Dspark.sql.shuffle.partitions=2 -XX:TieredStopAtLevel=1"
        )
        session = start_session("local[2]")
    yield session
    session.stop()


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def summary(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    def refused(self, *phrases):
        """Whether it ended as a user's mistake should, with all of `phrases` in its message."""
        assert (self.code, self.out) == (2, ""), self.err
        assert "Traceback" not in self.err and "\tat " not in self.err
        assert all(phrase in self.err for phrase in phrases), self.err
        return True


@pytest.fixture
def cli(capsys, request, monkeypatch):
    """`cli("encode", "--model", ...)` runs a command with --json, in this process.

    To save starting a JVM, a command that asks for Spark gets the tests' session. Until it asks, that session
    is hidden, so that code which uses Spark too early fails as it would in a process of its own.
    """
    from pyspark import SparkContext
    from pyspark.sql import SparkSession

    from sparkpool.cli.main import main

    hiding = pytest.MonkeyPatch()

    def reveal_session(verbose):
        hiding.undo()
        return request.getfixturevalue("spark")

    monkeypatch.setattr("sparkpool.spark.session.active_session", reveal_session)

    def run(*arguments):
        capsys.readouterr()
        hiding.setattr(SparkContext, "_active_spark_context", None)
        hiding.setattr(SparkContext, "_jvm", None)
        hiding.setattr(SparkSession, "_instantiatedSession", None)
        hiding.setattr(SparkSession, "_activeSession", None)
        try:
            code = main([*map(str, arguments), "--json"])
        finally:
            hiding.undo()
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture(params=["local", "spark"])
def on_engine(request):
    """The flags that choose each engine."""
    return ("--master", "local[2]") if request.param == "spark" else ("--cores", 2)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@dataclass
class Toy:
    """Made-up vectors for the words w0 to w199, and their `mean` model."""

    vectors: Path
    model: Path
    table: dict

    def texts(self, count, seed=0):
        """Zipf-like, with an unknown word here and there."""
        random = np.random.default_rng(seed)
        words = [*self.table, "unheard"]
        shares = np.append(1 / np.arange(1, len(words)), 0.3)
        lengths = random.integers(1, 15, count)
        return [" ".join(random.choice(words, length, p=shares / shares.sum())) for length in lengths]

    def means(self, texts):
        """The formula, written out."""
        known = ([self.table[w] for w in (text or "").lower().split() if w in self.table] for text in texts)
        return np.array([np.mean(rows, axis=0) if rows else np.zeros(8) for rows in known])


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    from sparkpool.engine.interface import InlineEngine
    from sparkpool.model.fitting import fit_encoder
    from sparkpool.model.options import FitOptions

    folder = tmp_path_factory.mktemp("toy")
    rows = np.random.default_rng(0).laplace(0.3, size=(200, 8)).round(4)
    table = {f"w{number}": row for number, row in enumerate(rows)}
    (folder / "vectors.txt").write_text(
        "".join(f"{w} {' '.join(map(str, row))}\n" for w, row in table.items())
    )
    fit_encoder(str(folder / "vectors.txt"), FitOptions("mean"), InlineEngine()).save(folder / "model")
    return Toy(folder / "vectors.txt", folder / "model", table)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A Hugging Face hub on loopback that serves `hub.folder`/ORG/NAME, with an empty cache."""
    from tests.mock_hub import serving

    with serving(tmp_path / "mock-hub", monkeypatch) as server:
        yield server
