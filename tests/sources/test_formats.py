import gzip
import io
import json
import lzma
import zipfile
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkpool.errors import SparkpoolError, did_you_mean

TABLE = {"text": ["a", "b"], "label": [1, 0]}
ROWS = [("a", 1), ("b", 0)]


def zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


def test_each_file_may_be_a_document(read, save, tmp_path):
    save("sci.space/101", "\ufeffFrom: a\n\nmoon")
    save("rec/autos/7.gz", gzip.compress(b"car\n"))
    save("top", "x")
    with pytest.raises(SparkpoolError, match="--format documents"):
        read(tmp_path)
    save("sci.space/102", b"caf\xe9")
    result = read(tmp_path, format="documents", bad_rows="quarantine")
    assert result.rows == [
        ("car\n", "rec/autos", "rec/autos/7.gz", 1),
        ("From: a\n\nmoon", "sci.space", "sci.space/101", 1),
        ("x", None, "top", 1),
    ]
    assert [(bad.file, "--encoding" in bad.reason) for bad in result.bad] == [("sci.space/102", True)]


def test_a_folder_of_small_txt_files_hears_of_documents(read, save, tmp_path, caplog):
    save("pos/1.txt", "a\nb")
    save("neg/2.txt", "c")
    assert read(tmp_path)["text"] == ["c", "a", "b"]
    assert "--format documents" in caplog.text


def test_fasttext_labels_are_a_column_and_several_make_it_lists(read, save, tmp_path):
    one = save("a.txt", "__label__x a b\nc my__label__d __label__y\nnone\n")
    assert read(one).values == [("a b", "x"), ("c my__label__d", "y"), ("none", None)]
    save("b.txt", "__label__x\t__label__y e\n")
    assert read(tmp_path)["label"] == [["x"], ["y"], [], ["x", "y"]]
    assert read(save("c.train", "f\n__label__z g"), format="fasttext").values == [("f", None), ("g", "z")]


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_files_are_read_beside_the_notes_of_a_cache(read, save, tmp_path, writer):
    table = pa.table(TABLE)
    with writer(tmp_path / "data-00000-of-00001.arrow", table.schema) as file:
        file.write_table(table, max_chunksize=1)
    content = (tmp_path / "data-00000-of-00001.arrow").read_bytes()
    for name in "dataset_info.json", "state.json", "cache-0123456789abcdef.arrow":
        save(name, content if "arrow" in name else "{}")
    assert read(tmp_path).values == ROWS
    with pytest.raises(SparkpoolError, match="cut off"):
        read(save("cut.arrow", content[:-30]))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv.xz", lzma.compress(b"text\na\n") + lzma.compress(b"b\n")),
        ("a.csv.gz", gzip.compress(b"text\na\nb\n") + bytes(512)),
        ("a.csv.zip", zipped({"d/": "", "d/a.csv": "text\na\nb\n", "__MACOSX/._a.csv": "x"})),
    ],
    ids=["xz", "padded gzip", "zip"],
)
def test_archives_of_one_file_are_read_unless_cut_off(read, save, name, content):
    assert read(save(name, content))["text"] == ["a", "b"]
    with pytest.raises(SparkpoolError, match="cut off"):
        read(save(name, content.rstrip(b"\0")[:-5]))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.TGZ", "a.zip"])
def test_archives_of_several_files_are_refused(read, save, name):
    with pytest.raises(SparkpoolError, match=r"(tar|zip) archive.*Unpack it"):
        read(save(name, zipped({"a.txt": "a", "b.txt": "b"})), format="text")


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TABLE, {}),
        (json.loads(pd.DataFrame(TABLE).to_json()), {}),
        ({"train": [{"text": "a", "label": 1}, {"text": "b", "label": 0}], "test": []}, {"rows_at": "train"}),
        ({"data": {"train": TABLE}}, {"rows_at": "data.train"}),
        (ROWS, {"columns": ("text", "label")}),
        ({"train": ROWS}, {"rows_at": "train", "columns": ("text", "label")}),
    ],
)
def test_json_of_other_shapes_gives_its_rows(read, save, shrink, content, options, indent):
    shrink(16, 16)
    path = save("a.json", json.dumps(content, indent=indent))
    assert read(path, parallelism=2, **options).rows == [("a", 1, "a.json", 1), ("b", 0, "a.json", 2)]
    for flag in options:
        with pytest.raises(SparkpoolError, match="--" + flag.replace("_", "-")):
            read(path, **{name: value for name, value in options.items() if name != flag})


def test_lines_may_be_arrays_and_a_cut_off_array_of_them_is_refused(read, save):
    assert read(save("a.jsonl", '["a", 1]\n["b", 0]'), columns=("text", "label")).values == ROWS
    with pytest.raises(SparkpoolError, match="cut off"):
        read(save("a.json", json.dumps(ROWS)[:-1]), columns=("text", "label"))


def test_a_lone_line_of_lists_is_a_row(read, save):
    assert read(save("a.jsonl", json.dumps(TABLE))).values == [(["a", "b"], [1, 0])]


def test_the_turns_of_a_chat_are_joined(read, save):
    chats = [[{"content": "a"}, {"role": "tool"}, {"content": "b"}], [], "gone", [{"content": 5}]]
    path = save("a.jsonl", "\n".join(json.dumps({"messages": chat}) for chat in chats))
    result = read(path, ["messages.content"], bad_rows="quarantine")
    assert (result["messages.content"], [bad.row for bad in result.bad]) == (["a\n\nb", "", "5"], [3])


def test_only_texts_are_decoded_from_binary(read, tmp_path):
    pq.write_table(pa.table({"text": [b"a", b"caf\xe9"], "id": [b"\xff", b"1"]}), tmp_path / "a.parquet")
    with pytest.raises(SparkpoolError, match=r"row 2 .*--encoding"):
        read(tmp_path, ["text", "id"])
    assert read(tmp_path, ["text", "id"], encoding="cp1252").values == [("a", b"\xff"), ("café", b"1")]


def test_int96_timestamps_keep_their_value_and_zone(read, tmp_path):
    last = datetime(9999, 12, 31, tzinfo=UTC)
    table = pa.table({"text": ["a"], "at": [last], "log": [[{"at": last}]]})
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read(tmp_path).values == [("a", last, [{"at": last}])]


@pytest.mark.parametrize("writer", ["pyarrow", "polars"])
def test_a_repeated_text_is_decoded_a_few_rows_at_a_time(read, tmp_path, memory_peak, writer):
    texts = pa.DictionaryArray.from_arrays(pa.array([None] + [0] * 1000, pa.int32()), ["word " * 40_000])
    if writer == "polars":
        pl.from_arrow(pa.table({"text": texts})).write_parquet(tmp_path / "a.parquet")
    else:
        pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet", store_schema=False)
    corpus = read(tmp_path, select=[]).corpus
    assert sum(len(batch) for split in corpus.splits for batch in corpus.reader.read(split, ["text"])) == 1001
    assert memory_peak() < 130 << 20  # of 200 MB


@pytest.mark.parametrize("name", ["txet", "texts", "Bad_Row"])
def test_a_near_miss_is_named(name):
    assert "Did you mean" in did_you_mean(name, ["text", "--bad-rows"])


@pytest.mark.parametrize("name", ["context", "--bad-files", "--max-rows", "id", "tweet"])
def test_another_word_is_no_near_miss(name):
    assert did_you_mean(name, ["text", "--bad-rows", "idea_id"]) == ""


@pytest.mark.slow
def test_clinc_is_read_as_it_is(read, data_folder):
    path = data_folder / "clinc/data_full.json.gz"
    expected = json.loads(gzip.decompress(path.read_bytes()))["train"]
    assert read(path, rows_at="train", columns=("text", "label")).values == list(map(tuple, expected))
