"""SIF on spaCy's lg vectors, against the scores of a plain NumPy run of the same formula."""

import numpy as np
import pytest

from sparkpool.engine.interface import InlineEngine
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.options import FitOptions

pytestmark = pytest.mark.slow

REFERENCE = {
    "2012": 60.2,
    "2013": 67.4,
    "2014": 71.8,
    "2015": 73.6,
    "sick": 72.7,
    "twitter": 48.2,
    "benchmark": 67.3,
}
TABLES = {
    "sick": ("sick/SICK_test_annotated.txt", 1, (1, 2, 3)),
    "twitter": ("twitter/test.data", 0, (2, 3, 4)),
    "benchmark": ("sts/stsbenchmark/sts-test.csv", 0, (5, 6, 4)),
}


def fields_of(file):
    return [line.rstrip("\r").split("\t") for line in file.read_text("utf-8").split("\n")[:-1]]


def subsets_of(data_folder, name):
    """Lists of (sentence, sentence, score)."""
    if name in TABLES:
        file, header, columns = TABLES[name]
        yield [[row[column] for column in columns] for row in fields_of(data_folder / file)[header:]]
    for file in (data_folder / "sts" / f"{name}-test").glob("STS.input.*.txt"):
        scores = fields_of(file.with_name(file.name.replace("input", "gs")))
        yield [[*row[:2], score] for row, (score,) in zip(fields_of(file), scores, strict=True) if score]


@pytest.fixture(scope="module")
def weighted(lg_folder, data_folder):
    counts = str(data_folder / "sif" / "enwiki_vocab_min200.txt.gz")
    return fit_encoder(str(lg_folder), FitOptions("sif", remove_components=0), InlineEngine(), counts=counts)


@pytest.mark.parametrize("name", REFERENCE)
def test_sif_is_within_a_point_of_the_reference(weighted, data_folder, name):
    correlations = []
    for pairs in subsets_of(data_folder, name):
        first, second, scores = zip(*pairs, strict=True)
        vectors = weighted.encode(first + second).astype(np.float64)
        # The paper fits the component on each subset. test_formulas.py shows that a fit removes this one.
        component = np.linalg.eigh(vectors.T @ vectors)[1][:, -1]
        vectors -= np.outer(vectors @ component, component)
        u, v = np.split(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30), 2)
        correlations.append(100 * np.corrcoef((u * v).sum(axis=1), np.array(scores, float))[0, 1])
    print(f"{name}: {np.mean(correlations):.1f}")
    assert np.mean(correlations) >= REFERENCE[name] - 1
