"""Every method against docs/methods.md, written out slowly."""

from collections import Counter
from dataclasses import dataclass
from itertools import chain, product, repeat
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gamma

from sparkpool.engine.interface import InlineEngine, merge_all
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.distributions import fit_generalized_gaussian
from sparkpool.stats.transforms import Transform, fit_transform

METHODS = list(
    product([None, "sif", "idf"], [None, "scale", "pca", "ica", "zipf"], ["mean", "gaussian-fv", "ggd-fv"])
)


def unit(vector):
    return vector / (np.linalg.norm(vector) or 1)


@dataclass
class Formula:
    """ICA's rotation and the generalized Gaussians have no closed form; tests/stats checks their solvers."""

    world: object
    matrix: SharedMatrix

    def known(self, text, allowed=None):
        return [int(word[1:]) for word in (text or "").split() if word in (allowed or self.world.words)]

    def transform(self, kind, frequencies, dimensions):
        vectors = self.world.vectors
        if kind is None:
            return Transform(np.zeros(4), np.eye(4))
        if kind == "ica":
            return fit_transform("ica", self.matrix, dimensions=dimensions)
        if kind == "scale":
            return Transform(vectors.mean(axis=0), np.diag(1 / vectors.std(axis=0)))
        shares = frequencies if kind == "zipf" else np.full(len(vectors), 1 / len(vectors))
        _, deviations, axes = np.linalg.svd(np.sqrt(shares)[:, None] * (vectors - shares @ vectors), False)
        axes = np.array([axis * np.sign(max(axis, key=abs)) for axis in axes]).T
        return Transform(shares @ vectors, (axes / deviations if kind == "zipf" else axes)[:, :dimensions])

    def rows_and_powers(self, pooling, transform):
        x = (self.world.vectors - transform.centre) @ transform.matrix
        if pooling == "mean":
            return x, None
        if pooling == "gaussian-fv":
            z = (x - x.mean(axis=0)) / x.std(axis=0)
            return np.hstack([z, (z**2 - 1) / np.sqrt(2)]), 0.5
        fitted = fit_generalized_gaussian(self.matrix, transform)
        z, p = (x - fitted.location) / fitted.scale, fitted.shape
        information = p ** (2 - 2 / p) * gamma(2 - 1 / p) / gamma(1 / p)
        floored = np.where(p < 1, np.maximum(abs(z), 0.001), abs(z))
        rows = [np.sign(z) * floored ** (p - 1) / np.sqrt(information), (abs(z) ** p - 1) / np.sqrt(p)]
        return np.hstack(rows), np.concatenate([1 / p, 1 / p])

    def features(self, parts, texts, *, counts=None, allowed=None, dimensions=None, sif_a=1e-3, **finish):
        weighting, kind, pooling = parts
        corpus = [self.known(text) for text in self.world.texts]
        counts = counts or Counter(word for text in corpus for word in text)
        frequencies = np.array([counts[word] for word in range(600)]) / counts.total()
        holding = Counter(word for text in corpus for word in set(text))
        weights = {
            None: np.ones(600),
            "sif": sif_a / (sif_a + frequencies),
            "idf": np.array([np.log((1 + len(corpus)) / (1 + holding[word])) + 1 for word in range(600)]),
        }[weighting]
        rows, powers = self.rows_and_powers(pooling, self.transform(kind, frequencies, dimensions))

        def pool(text):
            if not (words := self.known(text, allowed)):
                return np.zeros(rows.shape[1])
            total = sum(weights[word] * rows[word] for word in words)
            if pooling == "mean":
                return total / len(words)
            total /= np.sqrt(weights[words].sum())
            return unit(np.sign(total) * abs(total) ** powers)

        features = np.array([pool(text) for text in texts])
        if removed := finish.get("remove_components", int((weighting, pooling) == ("sif", "mean"))):
            components = np.linalg.svd([pool(text) for text in self.world.texts])[2][:removed]
            features -= features @ components.T @ components
        return np.array([unit(row) for row in features]) if finish.get("normalize") else features


@pytest.fixture(scope="module")
def formula(world, tmp_path_factory):
    file = tmp_path_factory.mktemp("formula") / "vectors.npy"
    np.save(file, world.vectors.astype(np.float32))
    return Formula(world, SharedMatrix(InlineEngine(), file))


def name_of(parts):
    return "+".join(filter(None, parts))


def assert_matches(encoder, formula, parts, **settings):
    texts = [*formula.world.texts, " ".join(formula.world.words[::3]), "w1", "w2 w2"]
    features = encoder.encode(texts)
    assert features.dtype == np.float32
    assert_allclose(features, formula.features(parts, texts, **settings), rtol=0, atol=1e-4, equal_nan=False)


@pytest.mark.parametrize("parts", METHODS, ids=name_of)
def test_each_method(world, formula, parts):
    assert_matches(world.fit(name_of(parts)), formula, parts)


@pytest.mark.parametrize(
    ("parts", "options"),
    [
        (("sif", None, "mean"), {"remove_components": 0, "sif_a": 0.1}),
        (("sif", None, "mean"), {"remove_components": 2, "normalize": True}),
        (("idf", "pca", "mean"), {"remove_components": 1, "dimensions": 3}),
        ((None, None, "mean"), {"normalize": True}),
        ((None, "zipf", "gaussian-fv"), {"dimensions": 2, "normalize": True}),
        (("sif", "ica", "ggd-fv"), {"dimensions": 3}),
    ],
)
def test_options(world, formula, parts, options):
    assert_matches(world.fit(name_of(parts), **options), formula, parts, **options)


@pytest.mark.parametrize("parts", [("sif", None, "mean"), ("idf", "zipf", "mean")], ids=name_of)
def test_a_counts_file_gives_the_frequencies_through_the_tokenizer(world, formula, tmp_path, parts):
    counts = Counter({word: 1000 // (word + 1) for word in range(50)})
    lines = [*(f"w{word} {count}" for word, count in counts.items()), "W1 30", "w2-w3 7", "zebra 99999"]
    (tmp_path / "counts.txt").write_text("\n".join(lines))
    encoder = world.fit(name_of(parts), counts=str(tmp_path / "counts.txt"))
    assert_matches(encoder, formula, parts, counts=counts + Counter({1: 30, 2: 7, 3: 7}))


def test_max_words_keeps_the_first_words_and_the_statistics_of_all(world, formula):
    encoder = world.fit("pca+ggd-fv", max_words=100)
    assert encoder.manifest["table_rows"] == 100
    assert_matches(encoder, formula, (None, "pca", "ggd-fv"), allowed=world.words[:100])


def test_max_words_keeps_the_commonest_words_where_they_are_counted(world, formula):
    counts = Counter(word for text in world.texts for word in formula.known(text))
    commonest = [f"w{word}" for word in sorted(sorted(counts), key=counts.get, reverse=True)[:40]]
    assert_matches(world.fit("sif", max_words=40), formula, ("sif", None, "mean"), allowed=commonest)


def test_corpus_words_keeps_the_corpus_words_and_the_statistics_of_all(world, formula):
    spoken = {f"w{word}" for text in world.texts for word in formula.known(text)}
    encoder = world.fit("scale+gaussian-fv", corpus_words=True)
    assert encoder.manifest["table_rows"] == len(spoken)
    assert_matches(encoder, formula, (None, "scale", "gaussian-fv"), allowed=spoken)


@dataclass
class Partitions:
    parts: list
    batch_rows: int

    def fold(self, task, label=""):
        tables = (pa.table({"text": pa.array(part, pa.string())}) for part in self.parts)
        return merge_all(task(iter(table.to_batches(self.batch_rows))) for table in tables)


@pytest.mark.parametrize("method", ["sif", "idf+zipf+gaussian-fv"])
@pytest.mark.parametrize("batch_rows", [1, 7])
def test_partitions_and_batches_change_only_rounding(world, method, batch_rows):
    batches = Partitions([world.texts[30:], [], world.texts[:1], world.texts[1:30]], batch_rows)
    expected = world.fit(method).encode(world.texts)
    assert_allclose(world.fit(method, batches=batches).encode(world.texts), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("batches_with_room", "readings"), [(1000, 1), (3, 2), (0, 2)])
def test_sif_reads_the_corpus_again_only_where_its_tokens_do_not_fit(
    world, monkeypatch, batches_with_room, readings
):
    expected = world.fit("sif", max_words=10_000).encode(world.texts)  # which keeps no tokens
    free = chain([1 << 30] * (1 + batches_with_room), repeat(1 << 20))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=next(free)))
    monkeypatch.setattr("sparkpool.model.corpus._POOLED_BYTES", 3 * 4 * 4)  # three texts at a time
    batches = Mock(wraps=Partitions([world.texts[:20], [], world.texts[20:]], 7))
    assert_allclose(world.fit("sif", batches=batches).encode(world.texts), expected, rtol=0, atol=1e-6)
    assert batches.fold.call_count == readings


@pytest.mark.parametrize("method", ["sif", "sif+ggd-fv"])
def test_a_text_does_not_depend_on_its_neighbours(world, method):
    encoder = world.fit(method)
    alone = np.concatenate([encoder.encode([text]) for text in world.texts])
    assert_array_equal(encoder.encode(world.texts * 80), np.tile(alone, (80, 1)))


def test_a_very_long_text_loses_no_digits(world):
    features = world.fit("mean").encode(["w3", "w1 W2, zebra w1. " * 100_000, "w4"])
    expected = [world.vectors[3], world.vectors[[1, 2, 1]].mean(axis=0), world.vectors[4]]
    assert_allclose(features, expected, rtol=1e-5)
