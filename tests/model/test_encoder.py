import gc
import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sparkpool import Encoder, SparkpoolError
from sparkpool.tokens.texts import TextJoin, as_texts

TEXTS = ["w1 w2", None, "", "W3, zebra"]


@pytest.fixture(scope="module")
def mean(world):
    return world.fit("mean")


@pytest.fixture
def saved(world, tmp_path):
    world.fit("mean").save(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "column",
    [
        TEXTS,
        tuple(TEXTS),
        np.array(TEXTS, object),
        np.array([text or "" for text in TEXTS]),
        ["w1 w2", float("nan"), pd.NA, "w3"],
        pd.Series(TEXTS, index=[9, 3, 2, 1]),
        pd.Series(TEXTS, dtype="string[pyarrow]"),
        pd.Series(TEXTS, dtype="category"),
        pl.Series(TEXTS),
        pa.array(["w9", *TEXTS])[1:],
        pa.array(TEXTS, pa.string_view()),
        pa.chunked_array([TEXTS[:1], [], TEXTS[1:]], pa.string()),
        [["w1", "w2"], None, [], ["W3", None, "zebra"]],
        pl.Series([["w1", "w2"], None, [], ["W3"]]),
    ],
    ids=lambda column: type(column).__name__,
)
def test_any_kind_of_column_is_taken(world, mean, column):
    expected = [world.vectors[1:3].mean(axis=0), np.zeros(4), np.zeros(4), world.vectors[3]]
    assert_allclose(mean.encode(column), expected, atol=1e-6)


@pytest.mark.parametrize("column", [[], [None, None], pd.Series([np.nan]), [[], []], ["", "?"]])
def test_nothing_gives_zeros(mean, column):
    assert_array_equal(mean.encode(column), np.zeros((len(column), 4), np.float32), strict=True)


@pytest.mark.parametrize(
    "wrong", ["a text", pd.DataFrame({"text": TEXTS}), [1, 2], ["a", 2], [b"\xff"], ["\ud800"], [[1]], None]
)
def test_what_is_not_a_column_of_texts_is_refused(mean, wrong):
    with pytest.raises(SparkpoolError):
        mean.encode(wrong)


def test_tokens_are_counted(mean):
    pooled = mean.model.pool(as_texts([*TEXTS, "blank"]))
    assert (pooled.n_tokens.tolist(), pooled.n_known.tolist()) == ([2, 0, 0, 2, 1], [2, 0, 0, 1, 0])


def test_columns_are_joined_by_a_space_and_nulls_skipped():
    joined = TextJoin(escaped_newlines=True)([["a", None, "c\\nd", None], ["b", "b", None, None]])
    assert joined.to_pylist() == ["a b", "b", "c\nd", None]


@pytest.mark.parametrize("method", ["sif", "idf+ica+ggd-fv"])
def test_a_saved_model_gives_the_same_features(world, tmp_path, method):
    fitted = world.fit(method)
    fitted.save(tmp_path / "model")
    loaded = Encoder.load((tmp_path / "model").as_uri())
    assert (loaded.method, loaded.width, loaded.fingerprint) == (method, fitted.width, fitted.fingerprint)
    assert_array_equal(loaded.encode(world.texts), fitted.encode(world.texts))


def test_another_model_is_replaced_only_on_request(world, mean, saved):
    mean.save(saved)  # the same model again does nothing
    with pytest.raises(SparkpoolError, match="overwrite"):
        world.fit("sif").save(saved)
    assert Encoder.load(saved).method == "mean"
    world.fit("sif").save(saved, overwrite=True)
    assert Encoder.load(saved).method == "sif"


def test_a_model_can_be_saved_over_itself(mean, saved):
    loaded = Encoder.load(saved)
    loaded.save(saved, overwrite=True)
    for encoder in (Encoder.load(saved), pickle.loads(pickle.dumps(loaded))):
        assert_array_equal(encoder.encode(TEXTS), mean.encode(TEXTS))


def test_a_pickle_needs_no_folder(mean, saved):
    pickled = pickle.dumps(Encoder.load(saved))
    shutil.rmtree(saved)
    assert_array_equal(pickle.loads(pickled).encode(TEXTS), mean.encode(TEXTS))


def test_an_unsaved_model_leaves_no_files(world):
    encoder = world.fit("mean")
    folder = encoder.file.parent
    del encoder
    gc.collect()
    assert not folder.exists()


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "_manifest.json").read_text()) | changes
    (folder / "_manifest.json").write_text(json.dumps(manifest))


def edit_table(folder, change):
    (table,) = folder.glob("*.arrow")
    table.write_bytes(change(table.read_bytes()))


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda folder: edit_table(folder, lambda data: data[:-1]), "damaged"),
        (lambda folder: edit_table(folder, lambda data: data[:5000] + b"harm" + data[5004:]), "checksum"),
        (lambda folder: next(folder.glob("*.arrow")).unlink(), "missing"),
        (lambda folder: edit_manifest(folder, files=[]), "damaged"),
        (lambda folder: edit_manifest(folder, settings=None), "damaged"),
        (lambda folder: edit_manifest(folder, format_version=99), "Upgrade"),
        (lambda folder: (folder / "_manifest.json").write_text("{"), "damaged"),
        (shutil.rmtree, "no model folder"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(saved, harm, message):
    harm(saved)
    with pytest.raises(SparkpoolError, match=message):
        Encoder.load(saved)


def test_encoding_imports_nothing_heavy(saved):
    script = "import sys, sparkpool; sparkpool.Encoder.load(sys.argv[1]).encode(['w1']); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, saved], text=True).split()
    assert not {"pyspark", "sklearn", "tokenizers"} & set(modules)
