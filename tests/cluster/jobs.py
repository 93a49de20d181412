"""A small job, and the check that it gave the features of a fit in this process."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd

from sparkpool import PoolingVectorizer, Predictor, read_features
from tests.cluster.machines import confined, run
from tests.conftest import Outcome
from tests.tiny_teacher import save_teacher

METHOD = "sif+pca"  # it has passes over the corpus and over the vectors
ROWS = 240
NOTEBOOK = Path(__file__).parents[2] / "examples/tickets.ipynb"
# Nodes write the first two to a disk of their own, and cannot write the third.
UNSHARED = {"unshared-arrow": "arrow", "unshared-spark": "spark", "../locked/unshared": "spark"}
SETTINGS = """
input = "{shared}/corpus"
id = "id"
vectors = "vectors.txt"
method = "{method}"
model = "model"
predictor = "predictor"
label = "label"
c = 1
"""


class Site:
    """`shared` is for all machines. `driver` is its working folder, with the vectors, settings and models."""

    def __init__(self, folder, toy):
        self.folder, self.toy = folder, toy
        self.shared, self.driver, self.home = (folder / name for name in ("shared", "driver", "home"))
        for each in (self.shared / "corpus", self.driver / "tmp", self.home, folder / "locked"):
            each.mkdir(parents=True)
        texts = toy.texts(ROWS)
        rows = pd.DataFrame({"id": range(ROWS), "label": toy.means(texts)[:, 0] > 0.3, "text": texts})
        rows[:100].to_csv(self.shared / "corpus/a.csv", index=False)
        rows[100:].to_csv(self.shared / "corpus/b.csv", index=False)
        shutil.copy(toy.vectors, self.driver / "vectors.txt")
        (self.driver / "job.toml").write_text(SETTINGS.format(shared=self.shared, method=METHOD))
        self.expected = PoolingVectorizer(toy.vectors, METHOD).fit_transform(texts)

    def main_jobs(self, config="job.toml", out=None):
        config, out = ["--config", config], out or self.shared
        return {
            "fit": ["fit", *config],
            "arrow": ["encode", *config, "--output", f"{out}/arrow"],
            "spark": ["encode", *config, "--output", f"{out}/spark", "--writer", "spark"],
        }

    def all_jobs(self, config="job.toml", out=None, where=True):
        jobs = self.main_jobs(config, out)
        config, out = ["--config", config], out or self.shared
        features = ["--features", f"{out}/arrow"]
        return jobs | {
            "train": ["train", *config, *features, *["--where", "id >= 40"] * where],
            "evaluate": ["evaluate", *config, *features, *["--where", "id < 40"] * where, "--memory", "0"],
            "predict": ["predict", *config, "--output", f"{out}/predictions"],
            "stream": ["stream", *config, "--output", f"{out}/stream", "--once", "--max-files", "1"],
            "compact": ["compact", f"{out}/stream"],
            "stream again": ["stream", *config, "--output", f"{out}/stream", "--once"],
        }

    def run_job(self, config="job.toml", out=None):
        """It only calls the other steps, so one kind of Spark is enough."""
        return {"run": ["run", config, "--folder", f"{out or self.shared}/run"]}

    def teaching_job(self):
        """The teacher lies in the driver's folder, which executors cannot see."""
        save_teacher(self.driver / "teacher")
        return {
            "teach": ["fit", "--input", f"{self.shared}/corpus", "--teacher", "teacher", "--model", "taught"]
        }

    def unshared_jobs(self):
        """Each ends a worker, and a new one would compile the scanner of text files again."""
        pd.DataFrame({"id": [0], "text": ["w1"]}).to_parquet(self.shared / "one.parquet")
        encode = ["encode", "--config", "job.toml", "--input", str(self.shared / "one.parquet")]
        return {path: [*encode, "--output", path, "--writer", writer] for path, writer in UNSHARED.items()}

    def on_a_node(self, command):
        return confined(command, read_only=[self.home, self.folder / "locked"], hidden=[self.driver])

    def api_job(self):
        return {"api": ["vectors.txt", str(self.shared / "pipeline")]}

    def run_in_one_session(self, launcher, jobs, env):
        (self.driver / "jobs.json").write_text(json.dumps(jobs))
        script = shutil.copy(Path(__file__).with_name("one_session.py"), self.driver)
        run([*launcher, script, "jobs.json", "outcomes.json"], self.driver, env)
        return {
            name: Outcome(*each)
            for name, each in json.loads((self.driver / "outcomes.json").read_text()).items()
        }

    def check_features(self, path):
        matrix, columns = read_features(path)
        ids = columns.id.astype(int).to_numpy()
        assert sorted(ids) == list(range(ROWS))
        np.testing.assert_allclose(matrix, self.expected[ids], atol=1e-5, equal_nan=False)

    def check_api(self, outcome):
        expected = PoolingVectorizer(self.toy.vectors, "idf").fit_transform(["w1 w2", None, "w2 w3 unheard"])
        for route in ("encode", "udf", "pipeline"):
            np.testing.assert_allclose(outcome.summary[route], expected, atol=1e-6, equal_nan=False)
        if "batches" in outcome.summary:
            np.testing.assert_allclose(outcome.summary["batches"], self.toy.means(["w1"] * 3), atol=1e-6)


def notebook_job(folder):
    """Its words get made-up vectors, so that nothing is downloaded."""
    words = sorted(set(re.findall("[a-z]+", NOTEBOOK.read_text())))
    rows = zip(words, np.random.default_rng(0).normal(size=(len(words), 8)), strict=True)
    folder.mkdir(exist_ok=True)
    (folder / "vectors.txt").write_text("".join(f"{word} {' '.join(map(str, row))}\n" for word, row in rows))
    return [str(NOTEBOOK), str(folder), "ticket_predictions"]


def check_notebook(folder, found):
    ids, texts, teams = map(list, zip(*found["table"], strict=True))
    predictor = Predictor.load(folder / "predictor")
    assert ids == list(range(500, 600)) and teams == list(predictor.predict(texts))
    assert list(map(list, found["sql"])) == list(map(list, found["table"]))
    assert found["accuracy"] == 1 and found["report"].startswith("<iframe") and "billing" in found["report"]
    assert list(pd.read_parquet(folder / "scored").sort_values("id").prediction) == teams
    matrix, columns = read_features(folder / "features")
    np.testing.assert_allclose(matrix[np.argsort(columns.id)], predictor.encoders[0].encode(texts), atol=1e-6)
