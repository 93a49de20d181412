from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from sparkpool.engine.interface import InlineEngine, LocalBatches
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions


@dataclass
class World:
    """A small word table, and a corpus that has unknown words and leaves some known ones out."""

    file: Path
    words: list
    vectors: np.ndarray
    texts: list

    def fit(self, method, *, texts=None, batches=None, counts=None, transforms=None, **options):
        batches = batches or LocalBatches(pa.table({"text": self.texts if texts is None else texts}))
        return fit_encoder(
            str(self.file), FitOptions(method, **options), InlineEngine(), Corpus(batches), counts, transforms
        )


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    random = np.random.default_rng(0)
    sources = np.column_stack(
        [random.laplace(size=(600, 3)), random.laplace(size=600) * random.gamma(4, size=600)]
    )
    vectors = (sources @ random.normal(size=(4, 4)) + 2).astype(np.float32)
    words = [f"w{i}" for i in range(600)]
    lines = [f"{word} {' '.join(map(repr, row.tolist()))}" for word, row in zip(words, vectors, strict=True)]
    file = tmp_path_factory.mktemp("world") / "vectors.txt"
    file.write_text("\n".join([*lines, "blank 0 0 0 0", ""]))

    spoken = [*random.permutation(words)[:300], "blank", "zebra"]
    chances = random.permutation(1 / np.arange(1, 303))
    lengths = [*random.integers(1, 30, 60), 700]
    texts = [" ".join(random.choice(spoken, length, p=chances / chances.sum())) for length in lengths]
    return World(file, words, vectors.astype(np.float64), [*texts, "", None, "zebra blank"])
