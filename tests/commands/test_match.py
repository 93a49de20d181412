import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics.pairwise import cosine_similarity

from sparkpool.matching import match_job, searched_rows


def words_of(chunk):
    return re.findall("[\u4e00-\u9fff]|[^\\W_\u4e00-\u9fff]+", chunk)


def chunks_of(text):
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text).lower()).split()


def word_terms(text):
    words = [w for each in map(words_of, chunks_of(text)) for w in each + ["".join(each)] * (len(each) > 1)]
    return words + [f"{word[:5]}*" for word in words]


def gram_terms(text):
    padded = [f" {''.join(words_of(chunk))} " for chunk in chunks_of(text)]
    return [each[at : at + n] for each in padded for n in (3, 4, 5) for at in range(len(each) - n + 1)]


def similarities(toy, queries, searched):
    """The formula, written out. The searched texts must differ."""

    def cosines(analyzer):
        counts = CountVectorizer(analyzer=analyzer).fit_transform([*queries, *searched]).toarray()
        idf = np.log((1 + len(searched)) / (1 + (counts[len(queries) :] > 0).sum(axis=0))) + 1
        values = np.where(counts, 1 + np.log(np.maximum(counts, 1)), 0) * idf
        return cosine_similarity(values[: len(queries)], values[len(queries) :])

    vectors, others = toy.means(queries), toy.means(searched)
    total = 0.4 * cosines(gram_terms) + 0.3 * cosines(word_terms)
    total += 0.3 * cosine_similarity(vectors, others)
    return total / np.where(np.outer(vectors.any(axis=1), others.any(axis=1)), 1, 0.7)


@pytest.fixture
def run(cli, toy, tmp_path):
    """Saves lists of texts, whose ids are their places, and matches them."""

    def saved(name, texts):
        rows = (
            texts
            if isinstance(texts, pd.DataFrame)
            else pd.DataFrame({"id": range(len(texts)), "text": texts})
        )
        if not (file := tmp_path / f"{name}.parquet").exists():
            rows.to_parquet(file, index=False, row_group_size=500)
        return file

    def run(queries, searched, *flags, output="matches", key=("--id", "id"), table=("--model", toy.model)):
        against = () if searched is None else ("--against", saved("searched", searched))
        places = "--input", saved("queries", queries), *against, "--output", tmp_path / output
        return cli("match", *places, *key, *table, *flags)

    return run


@pytest.fixture
def found(tmp_path):
    return lambda name="matches": pd.read_parquet(tmp_path / name).sort_values(
        ["id", "rank"], ignore_index=True
    )


@pytest.fixture
def approximate(monkeypatch):
    monkeypatch.setattr(match_job, "EXACT_TEXTS", 0)


def test_the_matches_are_the_best_by_the_formula(run, found, toy):
    odd = [
        "Müller's KX-TG1032 telephones",
        "muller kxtg1032 telephone w3",
        "東京都 — “cited”",
        "京都 cited",
    ]
    queries = [*toy.texts(40, 1), *odd[::2], "x " * 100 + "w1"]
    searched = list(dict.fromkeys([*toy.texts(150, 2), *odd[1::2]]))
    summary = run(queries, searched, "--top", 3).summary
    assert (summary["exact"], summary["rows"], summary["rows_in"]) == (True, 3 * len(queries), len(queries))
    matches, expected = found(), similarities(toy, queries, searched)
    assert list(matches.columns) == ["id", "match_id", "rank", "similarity"]
    assert matches["rank"].tolist() == [1, 2, 3] * len(queries)
    np.testing.assert_allclose(matches.similarity, expected[matches.id, matches.match_id], atol=3e-3)
    np.testing.assert_allclose(matches.similarity, -np.sort(-expected)[:, :3].ravel(), atol=3e-3)
    assert [searched[row] for row in matches.match_id[[120, 123]]] == odd[1::2]


def test_equal_texts_get_1_and_empty_ones_nothing(run, found):
    texts = ["w1 w2", "unheard of", "???", "", " \u00a0", None]
    summary = run([*texts, "W1  w2"], texts, "--min-similarity", 1).summary
    assert found().to_numpy().tolist() == [[0, 0, 1, 1], [1, 1, 1, 1], [2, 2, 1, 1], [6, 0, 1, 1]]
    assert (summary["matched_rows"], summary["unmatched_rows"], summary["searched_rows"]) == (4, 3, 3)


def test_an_equal_text_goes_before_one_with_the_same_words(run, found):
    assert run(["w1 w2"], ["w2 w1", "w1 w2"]).code == 0
    assert found()[["match_id", "similarity"]].to_numpy().tolist() == [[1, 1], [0, 1]]


def test_queries_that_are_all_empty_give_an_empty_result(run, found):
    assert run(["", None], ["w1"]).summary["unmatched_rows"] == 2
    assert found().empty


def test_a_corpus_that_searches_itself_leaves_out_each_rows_own(run, found):
    summary = run(["w1 w2"] * 5000 + ["w1 w2 w3", "w9"], None, "--top", 2).summary
    assert (summary["searched_rows"], summary["searched_texts"]) == (5002, 3)
    matches = found().groupby("id").match_id.agg(list)
    assert [matches[row] for row in (0, 1, 2, 4999, 5000)] == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]
    assert 5001 not in matches[5001]


def test_without_an_id_rows_are_known_by_their_file_and_number(run, tmp_path):
    assert run(["w1 w2", "w7", "w1 w2"], None, "--top", 1, "--min-similarity", 0.99, key=()).code == 0
    matches = pd.read_parquet(tmp_path / "matches")
    assert list(matches.columns[:4]) == ["source_file", "source_row", "match_file", "match_id"]
    assert matches.match_id.tolist() == matches.source_row.tolist()[::-1] and len(matches) == 2
    assert matches.match_file.equals(matches.source_file)


def test_both_texts_are_a_corpus_of_pairs(run, cli, found, toy, tmp_path):
    shop = pd.DataFrame({"sku": ["a", "b"], "brand": ["w1", None], "name": ["w2", "w3"]})
    assert run(["w3", "w1 w2"], shop).refused("--against-text", "'brand'")
    flags = "--against-text", "brand", "--against-text", "name", "--against-id", "sku", "--keep-texts"
    assert run(["w3", "w1 w2"], shop, *flags, "--top", 1).code == 0
    assert found()[["match_id", "text", "match_text"]].to_numpy().tolist() == [
        ["b", "w3", "w3"],
        ["a", "w1 w2", "w1 w2"],
    ]
    pairs = "--input", tmp_path / "matches", "--pair-text", "match_text", "--output", tmp_path / "pairs"
    assert cli("encode", "--model", toy.model, *pairs).summary["rows"] == 2


def test_the_approximate_search_finds_nearly_all_best_matches(run, found, toy, approximate):
    queries, searched = toy.texts(200, 1), toy.texts(3000, 2)
    assert not run(queries, searched).summary["exact"]
    assert run(queries, searched, "--exact", output="exact").summary["exact"]
    both = found("exact").merge(found(), "left", ["id", "match_id"])
    assert both.similarity_y[both.rank_x == 1].notna().mean() >= 0.95
    assert both.dropna().similarity_x.equals(both.dropna().similarity_y)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_the_rows_are_the_same_on_spark(run, found, toy, spark, request, monkeypatch, search):
    import sparkpool.spark

    if search == "approximate":
        request.getfixturevalue(search)
    texts = [*toy.texts(1500, 1), None]
    assert run(texts, None, "--keep-texts").code == 0
    monkeypatch.setattr(searched_rows, "_PASS_BYTES", 100_000)
    if search == "exact":
        assert run(texts, None, "--keep-texts", "--master", "local[2]", output="on-spark").code == 0
        other = found("on-spark")
    else:
        frame = spark.createDataFrame(list(enumerate(texts)), "id long, text string").repartition(3)
        matches = sparkpool.spark.match(frame, id="id", model=toy.model, keep_texts=True)
        other = matches.orderBy("id", "rank").toPandas()
    pd.testing.assert_frame_equal(other, found())


@pytest.mark.slow
def test_a_catalog_table_is_searched_and_a_stream_asks(run, found, toy, spark, tmp_path):
    import sparkpool.spark

    queries, searched = toy.texts(20, 1), toy.texts(100, 2)
    assert run(queries, searched).code == 0
    spark.read.parquet(str(tmp_path / "searched.parquet")).write.saveAsTable("searched_shop")
    assert (
        run(queries, None, "--against", "table:searched_shop", "--writer", "spark", output="other").code == 0
    )
    pd.testing.assert_frame_equal(found("other"), found())

    arriving = spark.readStream.schema("id long, text string").parquet(str(tmp_path / "quer*.parquet"))
    matches = sparkpool.spark.match(arriving, spark.table("searched_shop"), id="id", model=toy.model)
    writer = matches.writeStream.option("checkpointLocation", str(tmp_path / "checkpoint"))
    writer.trigger(availableNow=True).start(str(tmp_path / "streamed")).awaitTermination()
    pd.testing.assert_frame_equal(found("streamed"), found())


@pytest.mark.parametrize("format", ["parquet", "jsonl", "delta"])
def test_a_rerun_fits_no_table_unless_the_searched_corpus_has_changed(
    run, toy, tmp_path, monkeypatch, format
):
    def again():
        return run(["w1"], toy.texts(50), "--output-format", format, table=("--vectors", toy.vectors))

    assert again().summary["rows"] == 5
    monkeypatch.delattr(match_job.TableOptions, "fit")
    assert again().summary["status"] == "up to date"
    pd.DataFrame({"id": [1], "text": ["w1"]}).to_parquet(tmp_path / "searched.parquet")
    assert again().refused("against", "--overwrite")


@pytest.mark.parametrize(
    ("limit", "phrase"), [("MAX_EXACT_BYTES", "Leave it out"), ("MAX_VECTOR_BYTES", "narrower model")]
)
def test_too_large_an_index_is_refused(run, monkeypatch, limit, phrase):
    monkeypatch.setattr(match_job, limit, 10)
    assert run(["w1"], ["w1 w2 w3", "w4 w5 w6"], "--exact").refused(phrase)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_BYTES"])
def test_too_large_a_searched_corpus_is_refused_before_a_table_is_fitted(run, monkeypatch, limit):
    monkeypatch.setattr(searched_rows, limit, 10)
    assert run(["w1"], ["w1"] * 11, table=()).refused("past the limit", "--input, which has no limit")


@pytest.mark.parametrize(
    ("searched", "flags", "phrase"),
    [
        (["w1"], "--top 0", "from 1 to 1,000"),
        (["w1"], "--min-similarity 85", "from -1 to 1"),
        (["w1"], "--vectors glove.txt", "its own embedding table"),
        (["w1"], "--against-id sku", "with --against-id"),
        (None, "--against absent.csv", "Check --against"),
        (["w1"], "--keep prize", "'prize'"),
        (None, "--against-id sku", "need --against"),
        (["", None], "", "nothing could match"),
    ],
)
def test_mistakes_are_named(run, tmp_path, searched, flags, phrase):
    assert run(["w1"], searched, *flags.split()).refused(phrase)
    assert not (tmp_path / "matches").exists()


def test_the_limit_on_bad_rows_holds_for_the_searched_corpus(run, save, tmp_path):
    other = save("other.csv", "id,text\n1,w1\n2,too,many\n3,w2\n")
    flags = "--against", other, "--bad-rows", "quarantine", "--max-bad-share"
    failed = run(["w1"], None, *flags, 0.3)
    assert failed.code and "--against" in failed.err and "1 of 3 rows are bad" in failed.err
    assert not (tmp_path / "matches").exists()
    assert run(["w1"], None, *flags, 0.4).summary["searched_bad_rows"] == 1


def test_case_marks_and_punctuation_are_ignored_in_any_script(run, found):
    plain = ["strasse", "οδος", "cooperate", "नमस्ते दुनिया", "كتب الولد", "שלום", "ሰላም"]
    written = ["Straße", "ΟΔΟΣ", "co\u00adoperate", "नमस्ते दुनिया।", "كَتَبَ، الولد؟", "שָׁלוֹם", "ሰላም።"]
    assert run(written, plain, "--top", 1).code == 0
    assert found()[["match_id", "similarity"]].to_numpy().tolist() == [[row, 1] for row in range(len(plain))]
