import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import minimize
from sklearn.preprocessing import normalize

from sparkpool import Encoder, PoolingVectorizer
from sparkpool.commands.inspect import describe
from sparkpool.engine.interface import LocalBatches, merge_all
from sparkpool.model.sample import Sampler
from sparkpool.model.teaching import teaching_parts
from sparkpool.stats.solvers import raise_cosines, solve_ridge
from sparkpool.tokens.texts import TextJoin
from tests.tiny_teacher import ROWS, save_teacher, teacher_vectors


@pytest.fixture
def teacher(tmp_path):
    return save_teacher(tmp_path / "teacher")


@pytest.fixture(scope="module")
def texts(toy):
    return toy.texts(1500)


@pytest.fixture
def fit(cli, tmp_path):
    def fit(columns, *flags, model="model"):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet")
        return cli("fit", "--input", tmp_path / "in.parquet", "--model", tmp_path / model, *flags)

    return fit


def cosine_to_teacher(encoder, texts):
    wanted = normalize(teacher_vectors(texts))
    return (encoder.encode(texts) * normalize(wanted - wanted.mean(axis=0))).sum(axis=1).mean()


def test_the_solver_matches_a_dense_solution():
    design = sparse.random_array((60, 40), density=0.1, format="csr", random_state=0)
    targets = np.random.default_rng(0).normal(size=(60, 3)) * [1, 0, 100]
    stacked = np.vstack([design.toarray(), 0.5 * np.eye(40)]), np.vstack([targets, np.zeros((40, 3))])
    expected = np.linalg.lstsq(*stacked, rcond=None)[0]
    assert_allclose(solve_ridge(design, targets, 0.25, tolerance=1e-12), expected, atol=1e-8)
    assert_allclose(solve_ridge(design, targets, 0.25, 1e-12, expected + 1), expected, atol=1e-8)


def test_descent_comes_near_the_least_cosine_loss():
    random = np.random.default_rng(0)
    counts = sparse.csr_array(random.poisson(0.5, (600, 10)).astype(np.float32) + np.eye(1, 10, dtype="f"))
    start = random.normal(0, 0.2, (10, 4)).astype(np.float32)
    targets = normalize(counts @ (start + random.normal(0, 0.2, (10, 4)))).astype(np.float32)

    def loss(flat):
        rows = flat.reshape(start.shape)
        return (1 - (normalize(counts @ rows) * targets).sum(axis=1)).sum() + 2 * (
            (rows - start) ** 2
        ).sum() / 2

    raise_cosines(counts, rows := start.copy(), start, targets, 2)
    least = minimize(loss, start.ravel().astype(float)).fun
    assert loss(rows) - least < 0.01 * (loss(start) - least)


def test_a_taught_model_matches_its_teacher_on_new_texts_and_no_longer_needs_it(
    fit, cli, teacher, texts, toy, tmp_path
):
    summary = fit({"text": texts}, "--teacher", teacher, "--teacher-rows", 1000).summary
    facts = summary["fitted"]["teaching"]
    assert facts["after"]["cosine"] > facts["before"]["cosine"]
    assert facts["after"]["neighbours"] > facts["before"]["neighbours"]
    flags = ("--input", tmp_path / "in.parquet", "--model", tmp_path / "model", "--teacher", teacher)
    assert cli("fit", *flags, "--teacher-rows", 1000).summary["status"] == "up to date"
    (teacher / "sentence_bert_config.json").write_text("{}")
    assert cli("fit", *flags, "--teacher-rows", 1000).refused("other teacher")
    shutil.rmtree(teacher)
    assert "cosine to the teacher went from" in "".join(describe(cli("inspect", tmp_path / "model").summary))
    encoder = Encoder.load(tmp_path / "model")
    unseen = [text for text in set(toy.texts(400, 5)) - set(texts) if text.count(" ") < 11]
    assert cosine_to_teacher(encoder, unseen) == pytest.approx(facts["after"]["cosine"], abs=0.03)
    assert not encoder.encode(["zebra"]).any()


def test_a_long_text_teaches_as_sentences_unless_it_is_held_out():
    sentences = ["w1 " * 50 + "w2.", "w3! " + "w4 " * 60 + "w5?", "w6"]
    long, short = " ".join(sentences), sentences[0] + " w7"
    parts, text_numbers = teaching_parts([long] * 21 + [short])
    assert parts == [long] * 20 + sentences + [short]
    assert text_numbers.tolist() == [*range(20), 20, 20, 20, 21]


def test_a_column_teaches_any_table_and_rows_without_a_vector_are_skipped(fit, texts, toy, tmp_path):
    vectors = [row.tolist() if i % 5 else (None, [])[i % 2] for i, row in enumerate(teacher_vectors(texts))]
    columns = {"text": texts, "bought": vectors}
    summary = fit(columns, "--teacher-column", "bought", "--vectors", toy.vectors).summary
    given = {text for text, vector in zip(texts, vectors, strict=True) if vector and "w" in text}
    facts = summary["fitted"]["teaching"]
    assert (summary["width"], facts["texts"] + facts["held_out"]) == (130, len(given))
    gain = cosine_to_teacher(Encoder.load(tmp_path / "model"), toy.texts(300, 5))
    assert gain > facts["before"]["cosine"] + 0.2


def test_the_vectorizer_teaches_the_model_that_the_command_does(fit, teacher, texts, tmp_path):
    assert fit({"text": texts[:300]}, "--teacher", teacher).summary
    features = PoolingVectorizer(teacher=teacher).fit_transform([text.split() for text in texts[:300]])
    assert_allclose(features, Encoder.load(tmp_path / "model").encode(texts[:300]), atol=1e-3)


def test_the_sample_depends_on_the_seed_and_not_on_partitions_or_repeats(texts):
    class Parts:
        def fold(self, task, label):
            parts = [texts[900:], [], [None, " "], texts[:1000]]
            return merge_all(LocalBatches(pa.table({"text": part})).fold(task) for part in parts)

    whole = LocalBatches(pa.table({"text": texts}))
    drawn = Sampler(TextJoin(), 200, 0, 999).draw(whole)[0]
    assert len(set(drawn)) == 200 and set(drawn) <= set(texts)
    assert Sampler(TextJoin(), 200, 0, 999).draw(Parts())[0] == drawn
    assert len(set(Sampler(TextJoin(), 200, 1, 999).draw(whole)[0]) & set(drawn)) < 60


def test_bad_teachers_and_vectors_are_refused_with_nothing_published(fit, teacher, texts, toy, tmp_path):
    some = {"text": texts[:200]}
    assert fit(some).refused("--vectors", "--teacher")
    assert fit(some, "--teacher", tmp_path / "absent").refused("no such folder", "hf:ORG/NAME")
    assert fit(some, "--teacher", toy.model).refused("lacks tokenizer.json")
    assert fit(some, "--teacher", teacher, "--method", "ggd-fv").refused("Leave out --method")
    assert fit({"text": texts[:50] * 9}, "--teacher", teacher).refused("100 or more different texts")
    assert fit(some, "--teacher", save_teacher(tmp_path / "nan", ROWS * np.nan)).refused("NaN")
    assert fit(some, "--vectors", toy.vectors, "--teacher-prefix", "w1 ").refused("needs --teacher")
    assert fit(some, "--teacher", teacher, "--teacher-prefix", "w1 " * 11).refused("shorter --teacher-prefix")
    (teacher / "model.onnx").write_text("version https://git-lfs")
    assert fit(some, "--teacher", teacher).refused("cannot be run", "--teacher-column")
    column, good = ("--teacher-column", "v", "--vectors", toy.vectors), teacher_vectors(texts[:199]).tolist()
    for vectors, cause in (
        ([*good, [1.0, 2.0]], "of 2 and of 130 numbers"),
        ([*good, [np.nan] * 130], "NaN"),
        ([*good, [None] * 130], "a null"),
        (["[1, 2]"] * 200, "lists of numbers"),
        ([[1, 2]] * 200, "all point the same way"),
        ([None] * 200, "with a vector in 'v'"),
    ):
        assert fit({"text": [*texts[:199], "w7 w8 w9"], "v": vectors}, *column).refused(cause)
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_spark_teaches_the_same_model(fit, spark, teacher, texts, toy, tmp_path):
    from sparkpool.spark.ml import TextPooler

    columns = {"text": texts, "v": teacher_vectors(texts).tolist()}
    assert fit(columns, "--teacher", teacher, model="embedded").summary
    assert fit(columns, "--teacher", teacher, "--master", "local[2]").summary
    found, expected = (Encoder.load(tmp_path / name).encode(texts) for name in ("model", "embedded"))
    assert_allclose(found, expected, atol=1e-3)

    assert fit(columns, "--teacher-column", "v", "--vectors", toy.vectors, model="column").summary
    frame = spark.read.parquet(str(tmp_path / "in.parquet")).repartition(3)
    stage = TextPooler(vectors=toy.vectors, teacherColumn="v").fit(frame)
    assert_allclose(stage.encoder.encode(texts), Encoder.load(tmp_path / "column").encode(texts), atol=1e-3)
