import bz2
import gzip
import io
import lzma
import pickle
import struct
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from gensim.models import KeyedVectors
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError
from sparkpool.vectors import file_bytes, read_vectors, table

CLEAN = {"the": [0.5, -2.0], "café": [0.25, 1.0]}
TEXT = "the 0.5 -2.0\ncafé 0.25 1.0\n"


def binary(rows, gap=b"\n", header=None):
    records = (word + b" " + struct.pack(f"<{len(vector)}f", *vector) + gap for word, vector in rows)
    return (header or b"%d %d\n" % (len(rows), len(rows[0][1]))) + b"".join(records)


def text(rows, header=True):
    lines = (b" ".join([word, *(repr(float(x)).encode() for x in vector)]) + b"\n" for word, vector in rows)
    return header * (b"%d %d\n" % (len(rows), len(rows[0][1]))) + b"".join(lines)


ROWS = [(word.encode(), vector) for word, vector in CLEAN.items()]
WRITERS = {
    "C binary": binary,
    "gensim binary": lambda rows: binary(rows, b""),
    "text": text,
    "glove": lambda rows: text(rows, header=False),
}
each_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@each_format
@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, bz2.compress, lambda data: pa.compress(data, "zstd", asbytes=True)]
)
def test_the_format_is_told_from_the_content(load, save, write, pack):
    assert load(save("my vectors é.dat", pack(write(ROWS)))).table == CLEAN


@pytest.mark.parametrize("header", ["", "2 2\n", "2 2 \r\n"])
@pytest.mark.parametrize(
    "body",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace("\n", " \n"),
        TEXT.replace("\n", "  \r\n\r\n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "  "),
        TEXT.rstrip(),
        "\n" + TEXT,
        "the 5e-1 -2\ncafé +.25 1.E0\n",
    ],
)
def test_text_reads_the_same_however_it_was_saved(load, save, header, body):
    assert load(save("v", header + body)).table == CLEAN
    assert load(save("v", "\ufeff" + header + body)).table == CLEAN


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(
    "word", [". . .", "at name@domain.com", "1\xa01/2", "\xa0", "\x85", "\u2028", "2020", "nan", "#", '"', ""]
)
def test_a_word_may_hold_spaces_or_look_like_something_else(load, save, word, header):
    rows = [(word.encode(), [3, 4]), *ROWS]
    for order in (rows, rows[::-1]):
        if word or header or order is not rows:
            assert load(save("v", text(order, header))).table == {**CLEAN, word: [3, 4]}


def test_a_phrase_may_end_in_a_whole_number(load, save):
    assert load(save("v", TEXT + "Windows 7 3.0 4.0\n")).table == {**CLEAN, "Windows 7": [3, 4]}


@each_format
def test_a_word_cut_inside_a_character_passes_for_no_other(load, save, caplog, write):
    result = load(save("v", write([(b"caf\xc3", [1, 2]), (b"caf", [3, 4])])))
    assert result.table == {"caf\ufffd": [1, 2], "caf": [3, 4]}
    assert result.facts["damaged_words"] == 1
    assert "not valid UTF-8" in caplog.text


@each_format
def test_words_in_another_encoding_are_refused(load, save, write):
    with pytest.raises(SparkpoolError, match="UTF-8"):
        load(save("v", write([(b"the", [1, 2]), ("naïve".encode("cp1252"), [3, 4])])))


@each_format
def test_repeats_and_zero_rows_stay_out_of_the_matrix(load, save, caplog, write):
    rows = [(b"a", [1, 2]), (b"z", [0, -0.0]), (b"a", [5, 6]), (b"b", [3, 4]), (b"z", [7, 8])]
    result = load(save("v", write(rows)))
    assert result.table == {"a": [1, 2], "z": None, "b": [3, 4]}
    assert result.matrix.tolist() == [[1, 2], [3, 4]]
    assert (result.facts["repeated_words"], result.facts["zero_rows"]) == (2, 1)
    assert "Repeated words in the vectors: 2" in caplog.text


@each_format
@pytest.mark.parametrize(("value", "shown"), [(np.nan, "NaN"), (-np.inf, "inf"), (1e30, r"1e\+30")])
def test_an_unusable_number_names_its_word(load, save, write, value, shown):
    with pytest.raises(SparkpoolError, match=rf"'bad' \(word 3\) holds {shown}"):
        load(save("v", write([*ROWS, (b"bad", [1, value])])))


@pytest.mark.parametrize(
    "line",
    [
        "b 1.0",
        "b 1.0 2.0c 1.0 2.0",
        "b 1.0 2.0 c 1.0 2.0",
        "b 1.0 2.0 3.0",
        "b 1 2 3",
        "b",
        "7 1.0",
        "b 1.0 x",
        "b 1,5 2,5",
    ],
)
@pytest.mark.parametrize(("header", "number"), [("", 3), ("5 2\n", 4)])
def test_a_ragged_line_is_named(load, save, line, header, number):
    with pytest.raises(SparkpoolError, match=rf"v\.txt\. Line {number} should be a word and 2 .*'{line}'"):
        load(save("v.txt", f"{header}{TEXT}{line}\n{TEXT}"))


@pytest.mark.parametrize("write", [text, binary])
@pytest.mark.parametrize(
    ("header", "message"),
    [
        (b"3 2", "says 3 words, but it has 2.*cut off"),
        (b"1 2", "says 1 words, but it has 2"),
        (b"2 3", "first line is wrong|header"),
        (b"2 1", "first line is wrong|header"),
        (b"2 0", "0 dimensions"),
    ],
)
def test_a_header_must_agree_with_the_rows(load, save, write, header, message):
    with pytest.raises(SparkpoolError, match=message):
        load(save("v", header + write(ROWS)[3:]))


@pytest.mark.parametrize("whole", [binary(ROWS, b""), gzip.compress(TEXT.encode())], ids=["binary", "gzip"])
def test_a_file_cut_off_anywhere_is_refused(load, save, whole):
    for size in range(4, len(whole)):
        with pytest.raises(SparkpoolError, match="cut off"):
            load(save("v", whole[:size]))


@pytest.mark.parametrize("content", ["", "\n \n", "0 2\n", "a 0 0\n"])
def test_a_file_without_a_usable_vector_is_refused(load, save, content):
    with pytest.raises(SparkpoolError, match=r"empty|no vectors"):
        load(save("v", content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"1000000000000 300\n", "1,000,000,000,000 words, and the limit is 20,000,000"),
        (b"2 1000000000000\n", "Use 1 to 16,384"),
        (b"20000000 16384\n", "it has 0"),
        (b"a" + b" 1" * 20_000, "Use 1 to 16,384"),
        (b"a 1 2\n" + b"1" * 40_000_000, "Line 2 is longer than the limit"),
        (b"2 2\n" + bytes(40_000_000), "damaged after 0 words"),
        (b"1" * 40_000_000, "not with a word and its numbers"),
    ],
    ids=range(7),
)
def test_limits_are_met_in_little_memory(save, tmp_path, content, message):
    path = save("v", gzip.compress(content, 1))
    tracemalloc.start()
    try:
        with pytest.raises(SparkpoolError, match=message):
            read_vectors(path, tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("limit", ["MAX_WORDS", "MAX_VOCABULARY_BYTES"])
def test_a_file_with_no_header_is_held_to_the_limits_too(load, save, monkeypatch, limit):
    monkeypatch.setattr(table, limit, 1)
    with pytest.raises(SparkpoolError, match="limit"):
        load(save("v", TEXT))


def tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("v.txt"))
    return buffer.getvalue()


FOREIGN = {
    "pickle": (pickle.dumps(CLEAN), "pickle.*save_word2vec_format"),
    "gzipped pickle": (gzip.compress(pickle.dumps(CLEAN, 2)), "pickle"),
    "old pickle": (pickle.dumps(CLEAN, 0), "pickle"),
    "fastText": (struct.pack("<3i", 793712314, 12, 300), r"fastText \.bin.*load_facebook_vectors"),
    "NumPy": (b"\x93NUMPY\x01\x00", "has no words"),
    "LFS": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "web page": ("<!DOCTYPE html>\n<title>404</title>", "web page"),
    "xz in gzip": (gzip.compress(lzma.compress(TEXT.encode())), "Unpack"),
    "tar": (tar(), "Unpack"),
    "UTF-16": (TEXT.encode("utf-16"), "Save it as UTF-8"),
    "corpus": ("id,text\n1,hello\n", "starts with 'id,text'.*--vectors takes"),
}


@pytest.mark.parametrize(("content", "message"), FOREIGN.values(), ids=FOREIGN)
def test_other_files_are_recognised_and_refused(load, save, content, message):
    with pytest.raises(SparkpoolError, match=message):
        load(save("vectors.bin", content))


words = st.text("abé😀\xa0.", min_size=1, max_size=3)
numbers = st.sampled_from([0.0, 0.0, 1.0]) | st.floats(-(2.0**40), 2.0**40, width=32)


@settings(max_examples=150)
@given(st.lists(st.tuples(words, st.tuples(numbers, numbers, numbers)), max_size=20), st.data())
def test_reads_what_was_written_whatever_the_block_size(load, save, monkeypatch, rows, data):
    monkeypatch.setattr(file_bytes, "BLOCK_BYTES", data.draw(st.integers(30, 200)))
    monkeypatch.setattr(table, "BLOCK_BYTES", data.draw(st.integers(1, 60)))
    rows, expected = [("x", (1.0, 2.0, 3.0)), *rows], {}
    for word, vector in rows:
        expected.setdefault(word, list(vector) if any(vector) else None)
    write = WRITERS[data.draw(st.sampled_from(list(WRITERS)))]
    result = load(save("v", write([(word.encode(), vector) for word, vector in rows])))
    assert list(result.table.items()) == list(expected.items())


@pytest.mark.parametrize("is_binary", [True, False])
def test_reads_what_gensim_writes(load, tmp_path, is_binary):
    vectors = KeyedVectors(7)
    vectors.add_vectors([f"wörd{i}" for i in range(500)], np.random.default_rng(0).normal(size=(500, 7)))
    vectors.save_word2vec_format(tmp_path / "v.gz", binary=is_binary)
    assert load(tmp_path / "v.gz").table == {word: vectors[word].tolist() for word in vectors.index_to_key}


@pytest.mark.parametrize(
    "name",
    [
        "gensim/crime-and-punishment.vec",
        "gensim/euclidean_vectors.bin",
        "gensim/high_precision.kv.bin",
        "gensim/high_precision.kv.txt",
        "gensim/lee_fasttext.vec",
        "gensim/test_glove.txt",
        "gensim/word2vec_pre_kv_c",
        "googlenews/weat_w2v____old.txt.gz",
        "word2vec-c/tokensModel.bin",
        "word2vec-c/tokensModel.txt.gz",
    ],
)
def test_real_files_match_gensim(load, data_folder, name):
    path = data_folder / "vectors" / name
    theirs = KeyedVectors.load_word2vec_format(path, binary=name.endswith("bin"), no_header="glove" in name)
    result = load(path)
    assert list(result.table) == theirs.index_to_key
    np.testing.assert_array_equal(result.matrix, theirs.vectors)


@pytest.mark.parametrize("name", ["crime-and-punishment.bin", "lee_fasttext_new.bin"])
def test_real_fasttext_models_are_refused(load, data_folder, name):
    with pytest.raises(SparkpoolError, match="fastText"):
        load(data_folder / "vectors/gensim" / name)


@pytest.mark.parametrize("gap", [b"\n", b""])
@pytest.mark.parametrize("word", [". . .", "new york", "at 1.5", "a b", "la bière"])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_word_with_a_space_is_refused_in_binary(load, save, gap, word, place):
    words = [b"the", b"dog"]
    words.insert(place, word.encode())
    rows = list(zip(words, np.random.default_rng(0).normal(0, 0.3, (3, 50)), strict=True))
    with pytest.raises(SparkpoolError, match=r"holds? a space.* as text"):
        load(save("v", binary(rows, gap)))


def test_a_vector_may_start_like_text_only_where_line_feeds_settle_it(load, save):
    content = b"2 2\nthe abc \0\0\x80?\ndog \0\0\0@\0\0\x80?\n"
    assert load(save("v", content)).table == {"the": [1.9260198752246286e-19, 1], "dog": [2, 1]}
    with pytest.raises(SparkpoolError, match="seems to hold a space"):
        load(save("v", b"2 2\nthe abc \0\0\x80?abc?dog \0\0\0@\0\0\x80?"))


@pytest.mark.parametrize("labels", ["word 0 1 2", "token\t0\t1\t2\r", " 0 1 2", '"" 0 1 2'])
def test_pandas_column_numbers_are_no_vector(load, save, caplog, labels):
    content = f"{labels}\nthe 0.5 1.0 2.0\nword 3.0 4.0 5.0\n"
    assert load(save("v", content)).table == {"the": [0.5, 1, 2], "word": [3, 4, 5]}
    assert "skipped as a header" in caplog.text
    with pytest.raises(SparkpoolError, match="Line 4"):
        load(save("v", content + "cut 1.0\n"))


def test_numbers_without_words_are_refused_but_ids_are_words(load, save):
    with pytest.raises(SparkpoolError, match="no words"):
        load(save("v", "0.1\t0.2\t0.3\n-4e-1\t0.5\t0.6\n"))
    assert load(save("v", "7 0 1\n8 1 0\n")).table == {"7": [0, 1], "8": [1, 0]}
