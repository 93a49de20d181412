import csv
import gzip
import io
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import ReadOptions, list_files, open_corpus
from sparkpool.sources.files.formats import records
from sparkpool.sources.source import Tally

CLEAN = [("007", "a, b; c"), ("2", "café")]
SAVED = {
    "plain": 'id,text\n007,"a, b; c"\n2,café\n',
    "no last line break": 'id,text\n007,"a, b; c"\n2,café',
    "all quoted": '"id","text"\n"007","a, b; c"\n"2","café"',
    "semicolons": 'id;text\n007;"a, b; c"\n2;café\n',
    "tabs": "id\ttext\n007\ta, b; c\n2\tcafé\n",
    "bars": "id|text\n007|a, b; c\n2|café\n",
    "byte-order mark": '\ufeff"id",text\n007,"a, b; c"\n2,café\n',
    "CRLF": 'id,text\r\n007,"a, b; c"\r\n2,café\r\n',
    "CR": 'id,text\r007,"a, b; c"\r2,café\r',
    "blank rows": '\nid,text\n\n007,"a, b; c"\n,\n  \n2,café\n\n\n',
    "title": 'Posts, by "id\n\nid,text\n007,"a, b; c"\n2,café\n',
    "padded title": 'Posts;\n;\nid;text\n007;"a, b; c"\n2;café\n',
    "title that is a column's name": 'Text\nid,text\n007,"a, b; c"\n2,café\n',
    "Excel's sep line": 'sep=;\nid;text\n007;"a, b; c"\n2;café\n',
    "other case and padding": 'ID, Text \n007,"a, b; c"\n2,café\n',
    "spaces after commas": 'id, text\n007, "a, b; c"\n2,  café\n',
    "quotes and spaces after commas": '"id", "text"\n"007", "a, b; c"\n"2", "café"\n',
    "files joined end to end": 'id,text\n007,"a, b; c"\nid,text\n2,café\n',
    "joined with byte-order marks": '\ufeffid,text\n007,"a, b; c"\n\ufeffid,text\n2,café\n\ufeff',
    "joined with a quoted header": 'id,text\n007,"a, b; c"\n\ufeff"ID", "Text"\r\n2,café\n',
    "joined after a quoted header": '"id","text"\n007,"a, b; c"\nid,text\n2,café\n',
    "CR CR LF": 'id,text\r\r\n007,"a, b; c"\r\r\n2,café\r\r\n',
}


@pytest.mark.parametrize("way", SAVED)
def test_reads_the_same_however_it_was_saved(read, save, way):
    result = read(save("posts.csv", SAVED[way]))
    assert result.rows == [(*row, "posts.csv", number) for number, row in enumerate(CLEAN, 1)]


def test_fields_are_taken_as_written(read, save):
    content = 'text\n"one\r\ntwo"\n"say ""hi"""\n"C:\\dir\\"\nNA\nnull\nNone\n""\n5" disk\ntext\n'
    expected = ["one\r\ntwo", 'say "hi"', "C:\\dir\\", "NA", "null", "None", "", '5" disk', "text"]
    assert read(save("a.csv", content))["text"] == expected


def test_names_may_hold_spaces_and_dots_or_clash_with_ours(read, save):
    result = read(save("a.csv", "Post Body,a.b,features,source_row\nw,x,y,z\n"), ["post body", "a.b"])
    assert result.rows == [("w", "x", "y", "z", "a.csv", 1)]
    assert result.corpus.own_columns == result.corpus.reader.schema.names


def test_unnamed_and_repeated_columns_are_kept(read, save):
    assert read(save("a.csv", ",text,n,n\n0,a,b,c\n")).corpus.reader.schema.names == [
        "column_1",
        "text",
        "n",
        "n_4",
    ]
    with pytest.raises(SparkpoolError, match="two columns called 'text'"):
        read(save("a.csv", "text,text\na,b\n"))


def test_files_are_matched_by_column_name(read, save, tmp_path):
    save("a.csv", "id,text\n1,one\n")
    save("b é.csv", "TEXT;note;Id\ntwo;x;2\n")
    save("c.csv", "")
    save("d.csv", "\r\n")
    save("e.csv", "text,id")
    assert read(tmp_path).rows == [("1", "one", None, "a.csv", 1), ("2", "two", "x", "b é.csv", 1)]
    assert read(tmp_path, select=["text", "id"]).values == [("one", "1"), ("two", "2")]


def test_columns_name_a_file_without_a_header(read, save):
    assert read(save("a.csv", "1;a\n2;b, c\n"), columns=("id", "text")).values == [("1", "a"), ("2", "b, c")]
    assert read(save("a.csv", "Text,id\na,1\n"), columns=("id", "text"))["text"] == ["a"]


def test_spaces_are_kept_unless_the_header_has_them_too(read, save):
    assert read(save("a.csv", "id,text\n1, a\n"))["text"] == [" a"]


@pytest.mark.parametrize("first", ["Report,,", "id,name,body"])
def test_a_doubtful_first_row_is_data_with_a_warning(read, save, caplog, first):
    assert len(read(save("a.csv", f"{first}\n1,a,b\n"), columns=("id", "title", "text")).rows) == 2
    assert "starts like a header or title" in caplog.text


@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl"])
def test_a_file_that_is_not_text_is_refused(read, save, name):
    with pytest.raises(SparkpoolError, match="--encoding"):
        read(save(name, gzip.compress(b"text\na\n", mtime=0)))


@pytest.mark.parametrize(
    "content", ["body\ncat\nText\nfish\n", "id,body\n1,a\n2,b\n\n3,text\n4,c\n", "body\ncat\na|text\nb\n"]
)
def test_a_later_cell_is_not_taken_for_the_header(read, save, content):
    with pytest.raises(SparkpoolError, match=r"no column 'text'. The columns are: ('id', )?'body'\."):
        read(save("a.csv", content))


@pytest.mark.parametrize(
    ("row", "flag", "options", "text"),
    [
        ('1;"a \\"b\\" \\\\ \\c"', "--escape '\\'", {"escape": "\\"}, 'a "b" \\ \\c'),
        ('1;"a\\";b"', "--escape '\\'", {"escape": "\\"}, 'a";b'),
        ('1\t"a \\"b\\""', "--escape '\\'", {"escape": "\\"}, 'a "b"'),
        ("1;'it''s; \"so'", '--quote "\'"', {"quote": "'"}, "it's; \"so"),
        ('1;"Hi" she said', "--quote none", {"quote": "none"}, '"Hi" she said'),
    ],
)
def test_a_refusal_names_the_flag_that_reads_the_quotes(read, save, row, flag, options, text):
    path = save("a.csv", f"id{row[1]}text\n{row}\n")
    with pytest.raises(SparkpoolError, match=re.escape(flag)):
        read(path)
    assert read(path, **options).values == [("1", text)]


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
@pytest.mark.parametrize(("taken", "blank"), [(0, 41), (10, 20), (20, 0)])
def test_rows_of_separators_alone_are_counted_once(save, shrink, name, cores, taken, blank):
    shrink()
    content = ("id,text\n,\n" + "1,a\n,\n\n , \nid,text\n" * 20).encode()
    path, tally = save(name, gzip.compress(content, 0) if "gz" in name else content), Tally()
    files, engine = [replace(list_files(str(path))[0], rows_taken=taken)], InlineEngine()
    engine.parallelism = cores
    corpus = open_corpus(files, ReadOptions(), ["text"], engine)
    rows = sum(len(batch) for split in corpus.splits for batch in corpus.reader.read(split, [], tally))
    assert (rows, tally.blank_rows) == (20 - taken, blank)


def test_blank_rows_reach_the_summary(cli, toy, save, tmp_path):
    path = save("a.csv", "id,text\n1,w1\n,\n\n2,w2\n")
    summary = cli("encode", "--model", toy.model, "--input", path, "--output", tmp_path / "out").summary
    assert (summary["rows_in"], summary["rows"], summary["blank_rows"]) == (3, 2, 1)


def test_a_missing_header_is_explained(read, save):
    with pytest.raises(SparkpoolError, match=r"'1', 'first'.*--columns.*--delimiter"):
        read(save("a.csv", "1,first\n2,text\n3,third\n"))


def test_an_ambiguous_separator_needs_the_flag(read, save):
    path = save("a.csv", "1;a,b\n2;c,d\n")
    with pytest.raises(SparkpoolError, match="--delimiter"):
        read(path, columns=("id", "text"))
    assert read(path, columns=("id", "text"), delimiter=";")["text"] == ["a,b", "c,d"]


@pytest.mark.parametrize("texts", [['"Hi" she said', 'a "b" c', '"'], ['"never closed', "b", "c"]])
def test_stray_quotes_in_tsv_swallow_nothing(read, save, texts):
    lines = "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
    assert read(save("a.tsv", "id\ttext\n" + lines))["text"] == texts


def test_tsv_may_be_quoted_as_spreadsheets_do(read, save):
    content = 'id\ttext\n1\t"one\ntwo"\n2\t"say ""hi""\tnow"\n'
    assert read(save("a.tsv", content))["text"] == ["one\ntwo", 'say "hi"\tnow']


@pytest.mark.parametrize(
    ("content", "quoted", "plain"),
    [('text\n"a\nb"\n', ["a\nb"], ['"a', 'b"']), ('id\ttext\n1\t"a\nb\tc"\n', ["a\nb\tc"], ['"a', 'c"'])],
)
def test_tsv_quotes_around_whole_rows_need_the_flag(read, save, content, quoted, plain):
    path = save("a.tsv", content)
    with pytest.raises(SparkpoolError, match=r"""ambiguous.*--quote '"'.*--quote none"""):
        read(path)
    assert read(path, bad_rows="quarantine").rows == []
    assert (read(path, quote='"')["text"], read(path, quote="none")["text"]) == (quoted, plain)


BROKEN = [b'2,"open', b'2,"a \\"b\\" c"', b"2,a,b", b"2", b"2,caf\xe9", b"2,a\0b"]


@pytest.mark.parametrize("line", BROKEN)
@pytest.mark.parametrize("after", [b"3,c\n4,d\n", b'3,c\n4,"d"\n'])
def test_a_bad_row_fails_or_is_set_aside_alone(read, save, line, after):
    path = save("a.csv", b"id,text\n1,a\n" + line + b"\n" + after)
    with pytest.raises(SparkpoolError, match=r"row 2 of a\.csv: '2.*--bad-rows quarantine"):
        read(path)
    result = read(path, bad_rows="quarantine")
    assert (result["text"], result.numbers) == (["a", "c", "d"], [1, 3, 4])
    assert [(bad.row, bad.content) for bad in result.bad] == [(2, line.decode(errors="backslashreplace"))]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("name", ["a.csv", "a.txt", "a.jsonl"])
def test_other_encodings_need_the_flag(read, save, encoding, name):
    content = {"a.csv": "text\ncafé €\n", "a.txt": "café €\n", "a.jsonl": '{"text": "café €"}\n'}[name]
    path = save(name, content.encode(encoding))
    assert read(path, encoding=encoding)["text"] == ["café €"]
    with pytest.raises(SparkpoolError, match="--encoding"):
        read(path)


def test_a_byte_outside_the_named_encoding_spoils_only_its_row(read, save):
    result = read(save("a.txt", b"a\n\x81\n\xe9\n"), encoding="cp1252", bad_rows="quarantine")
    assert result["text"] == ["a", "é"]
    assert [(bad.row, "--encoding" in bad.reason) for bad in result.bad] == [(2, True)]


def test_a_file_that_ends_inside_a_character_is_an_error(read, save):
    with pytest.raises(SparkpoolError, match="--encoding"):
        read(save("a.txt", "abc".encode("utf-16")[:-1]), encoding="utf-16")


def test_plain_text_keeps_blank_lines_and_quotes(read, save):
    assert read(save("a.txt", '\ufeff"a, b\r\n\r\n \nlast'))["text"] == ['"a, b', "", " ", "last"]


def test_a_row_may_be_larger_than_a_block(read, save):
    huge = "word\n" * 2_000_000
    result = read(save("a.csv", f'id,text\n1,a\n2,"{huge}"\n3,b\n'), parallelism=2)
    assert result["text"] == ["a", huge, "b"]
    assert all(len(batch) == 1 for split in result.batches for batch in split if batch.nbytes > 8 << 20)


def test_the_limit_on_a_row_bounds_the_search_for_a_quote(read, save, shrink, monkeypatch):
    shrink()
    monkeypatch.setattr(records, "MAX_ROW_BYTES", 100)
    result = read(save("a.csv", 'id,text\n1,"open\n' + "2,b\n" * 200), bad_rows="quarantine")
    assert (result.numbers, [bad.row for bad in result.bad]) == (list(range(2, 202)), [1])
    with pytest.raises(SparkpoolError, match="longer than the limit"):
        read(save("a.txt", "x" * 1000))


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"quote": "<<"}, "--quote"),
        ({"encoding": "klingon"}, "--encoding"),
        ({"encoding": "base64"}, "--encoding"),
        ({"delimiter": "||"}, "--delimiter"),
        ({"delimiter": "tab", "format": "text"}, "--delimiter"),
        ({"columns": ("a", "a")}, "--columns"),
        ({"escape": ""}, "--escape"),
    ],
)
def test_bad_options_name_their_flag(options, flag):
    with pytest.raises(SparkpoolError, match=flag):
        ReadOptions(**options)


sizes = st.tuples(st.integers(1, 80), st.integers(8, 200))
fields = st.text('ab ,;"\\\n\ré😀', max_size=12) | st.text('ab"', min_size=30, max_size=70)


@settings(max_examples=150)
@given(
    st.lists(st.tuples(fields, fields), max_size=15),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.booleans(),
    sizes,
    st.integers(1, 6),
)
def test_reads_what_the_csv_module_writes(read, save, shrink, texts, delimiter, quoting, zipped, size, cores):
    shrink(*size)
    rows = [(first, str(number), last) for number, (first, last) in enumerate(texts, 1)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("text", "id", "more"), *rows])
    content = text.getvalue().encode()
    path = save("a.csv.gz", gzip.compress(content)) if zipped else save("a.csv", content)
    quote = '"' if delimiter == "\t" else None
    assert read(path, parallelism=cores, quote=quote).rows == [(*row, path.name, int(row[1])) for row in rows]


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from([b"a", b",", b"\t", b'"', b"\n", b"\n", b"\r", b" ", b"\xe9"]), max_size=80),
    st.sampled_from([b"text", b"id,text", b"id\ttext"]),
    sizes,
    st.integers(1, 4),
)
def test_any_bytes_give_the_same_rows_whatever_the_splitting(read, save, shrink, body, header, size, cores):
    path = save("a.csv", header + b"\n" + b"".join(body))
    shrink(1 << 20, 1 << 20)
    whole = read(path, bad_rows="quarantine")
    shrink(*size)
    cut = read(path, bad_rows="quarantine", parallelism=cores)
    if any(bad.row is None for bad in whole.bad):
        assert [bad for bad in cut.bad if bad.row is None] == whole.bad[:1]
        return
    assert cut.rows == whole.rows
    assert [(bad.row, bad.content) for bad in cut.bad] == [(bad.row, bad.content) for bad in whole.bad]
    numbers = sorted(cut.numbers + [bad.row for bad in cut.bad])
    assert numbers == list(range(1, len(numbers) + 1))


@settings(max_examples=80)
@given(st.text('ab "\t,\r\n\x0b\u2028é', max_size=150), sizes, st.integers(1, 4))
def test_plain_text_has_a_row_for_each_line(read, save, shrink, text, size, cores):
    shrink(*size)
    newline = "\r" if "\n" not in text and "\r" in text.rstrip("\r") else "\n"
    lines = [line.rstrip("\r\n") for line in re.findall(f"[^{newline}]*{newline}|[^{newline}]+", text)]
    expected = [(line, "a.txt", number) for number, line in enumerate(lines, 1)]
    assert read(save("a.txt", text), parallelism=cores).rows == expected


def test_real_news_match_the_csv_module(read, data_folder):
    path = data_folder / "ag_news/train.csv.gz"
    with gzip.open(path, "rt", newline="") as file:
        expected = list(map(tuple, csv.reader(file)))
    assert read(path, columns=("label", "title", "text"), parallelism=2).values == expected


def test_the_sts_benchmarks_stray_quotes_lose_no_row(read, data_folder):
    path = data_folder / "sts/stsbenchmark/sts-dev.csv"
    expected = [line.split("\t") for line in path.read_text().splitlines()]
    result = read(path, columns=(*"abcde", "text", "other"), bad_rows="quarantine")
    assert result.numbers == [number for number, row in enumerate(expected, 1) if len(row) == 7]
    assert len(result.rows) + len(result.bad) == 1500


@pytest.mark.parametrize(
    "content", ['text,"note\na,1\nb,2\n', 'text,"note\na,1\nb,"2"\nc,3\n', 'id,"text\n1,a\n']
)
def test_an_open_quote_in_the_header_is_refused(read, save, content):
    with pytest.raises(SparkpoolError, match="header, on line 1, has an open quote"):
        read(save("a.csv", content))


@pytest.mark.parametrize("note", ['5"', "5", '"5" x'])
def test_a_stray_quote_in_a_tsv_header_is_an_ordinary_character(read, save, note):
    result = read(save("a.tsv", f'text\t"note\na\t1\nb\t{note}\nc\t3\n'))
    assert result.corpus.reader.schema.names == ["text", '"note']
    assert result.values == [("a", "1"), ("b", note), ("c", "3")]


@pytest.mark.parametrize("mark", ",\t")
def test_a_quoted_name_may_span_lines(read, save, mark):
    result = read(save("a.csv", f'text{mark}"long\nnote"\na{mark}1\n'))
    assert (result.corpus.reader.schema.names, result.values) == (["text", "long\nnote"], [("a", "1")])


@pytest.mark.parametrize("again", ["text,id", '\ufeff"Text","id"'])
def test_a_second_header_in_another_order_stops_the_file(read, save, again):
    path = save("a.csv", f"id,text\n1,a\n{again}\nb,2\n")
    with pytest.raises(SparkpoolError, match=r"another order.*separate files"):
        read(path)
    result = read(path, bad_rows="quarantine")
    assert (result.values, [bad.row for bad in result.bad]) == ([], [None])


def test_rows_that_resemble_the_header_are_data(read, save):
    result = read(save("a.csv", "id,text\nid,id\ntext,text\nid,texts\n"))
    assert result.values == [("id", "id"), ("text", "text"), ("id", "texts")]


@pytest.mark.parametrize(("name", "row"), [("a.txt", "a"), ("a.jsonl", '{"text": "a"}')])
def test_joined_files_lose_their_byte_order_marks(read, save, shrink, name, row):
    shrink(2, 64)
    assert read(save(name, f"\ufeff{row}\n" * 3))["text"] == ["a", "a", "a"]


@pytest.mark.parametrize("prose", ["hi, you\ncall, text, or write\na, b, c", "call, text, or write\na, b, c"])
def test_prose_below_a_lone_name_is_not_the_header(read, save, prose):
    with pytest.raises(SparkpoolError, match=r"row 1 of.*not 1.*needs quotes"):
        read(save("a.csv", f"text\n{prose}\n"))


def test_a_table_saved_as_txt_needs_a_flag(read, save):
    path = save("a.txt", "id\tText\n1\thello\n")
    with pytest.raises(SparkpoolError, match=r"table's header.*--delimiter.*--format text"):
        read(path)
    assert read(path, delimiter="tab").values == [("1", "hello")]
    assert read(path, format="text")["text"] == ["id\tText", "1\thello"]
    assert read(save("b.txt", "call, text, or write\n"))["text"] == ["call, text, or write"]


@pytest.mark.parametrize("block", [1, 2, 3, 100])
def test_a_doubled_carriage_return_is_part_of_the_line_break(read, save, shrink, block):
    shrink(block)
    assert read(save("a.txt", "a\r\r\nb\r\r\n\r\r\nc\r\rd"))["text"] == ["a", "b", "", "c\r\rd"]


def test_backslashes_in_a_file_that_spark_named_need_the_flag(read, save):
    path = save("part-00000-5ead8e4e-4fa4-48bc-8ef9-ef09aebda4bd-c000.csv", 'id,text\n1,"C:\\\\dir"\n')
    with pytest.raises(SparkpoolError, match=r"ambiguous\. Give --escape"):
        read(path)
    assert (read(path, escape="\\")["text"], read(path, quote='"')["text"]) == (["C:\\dir"], ["C:\\\\dir"])
