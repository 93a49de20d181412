import bz2
import csv
import gzip
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparkpool.errors import SparkpoolError
from sparkpool.vectors.counts_file import read_counts

CLEAN = [("the", 1200), (",", 30), ("café", 4), ("2020", 1)]
SPACED = "the 1200\n, 30\ncafé 4\n2020 1\n"
SAVED = {
    "spaces": SPACED,
    "tabs": SPACED.replace(" ", "\t"),
    "semicolons": SPACED.replace(" ", ";"),
    "commas": 'the,1200\n",",30\ncafé,4\n2020,1',
    "commas and spaces": 'the, 1200\n",", 30\ncafé, 4\n2020, 1',
    "quoted header": '"word","count"\n"the","1200"\n",","30"\n"café","4"\n"2020","1"\n',
    "R": '"word" "n"\n"the" 1200\n"," 30\n"café" 4\n"2020" 1\n',
    "header": "word count\n" + SPACED,
    "Windows": "\ufeff" + SPACED.replace("\n", " \r\n\r\n"),
    "old Mac": SPACED.replace("\n", "\r"),
    "spreadsheet": 'Word,Times seen,\nthe,1.2E+03,\n,,\n",",30.0,\ncafé,4,\n2020,1,\n',
    "pandas index": ',word,count\n0,the,1200\n1,",",30\n2,café,4\n3,2020,1\n',
    "named columns": "\tcount\tword\tnote\n0\t1200\tthe\tx\n1\t30\t,\t\n2\t4\tcafé\t\n3\t1\t2020\t\n",
    "fast bzip2": bz2.compress(SPACED.encode(), 1),
    "gzip": gzip.compress(SPACED.encode()),
}


def entries(path):
    words, counts = read_counts(path)
    return list(zip(words.to_pylist(), counts.tolist(), strict=True))


@pytest.mark.parametrize("way", SAVED)
def test_reads_the_same_however_it_was_saved(save, way):
    assert entries(save("counts", SAVED[way])) == CLEAN


@pytest.mark.parametrize("separator", " \t,;")
def test_a_word_may_be_a_phrase(save, separator):
    content = "new york|5\nsan jose|0.5\n".replace("|", separator)
    assert entries(save("counts", content)) == [("new york", 5), ("san jose", 0.5)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("the 1,234\nof 1,000\n", "Line 1 .*'the 1,234'.*thousands"),
        ("the,1,234\n", "Line 1"),
        ("the;1.234\nof;987\n", "the point may divide thousands"),
        ("the 1 234\n", "Line 1"),
        ("a 1\nb -2\n", "Line 2"),
        ("a nan\nb 2\n", "Line 1"),
        ("a 1\nb 1e999\n", "Line 2"),
        ("a 1\n\nb\n", "Line 3"),
        ("12 the\n7 of\n", "word first"),
        ("token,n,texts\nthe,5,3\n", "name them word and count"),
        ("word,count,texts\nthe,5,3\nof,1,234,3\n", "Line 3"),
        ("a\tn/a\nb\t2\n", "Line 1"),
        (b"a 1\ncaf\xe9 2\n", "not UTF-8"),
        ("a 1\n".encode("utf-16"), "UTF-8"),
        (gzip.compress(SPACED.encode(), mtime=0)[:-9], "cut off"),
        ("word\tpos\tfreq\nthe\tDT\t500\n", "Line 2 .*two columns"),
        ("word pos freq\nthe DT 500\n", "Line 2 .*two columns"),
        ("the\tDT\t500\n", "Line 1 .*two columns"),
        ("the, DT, 500\n", "Line 1 .*two columns"),
        ("the,5\nof,3\nTotal,8\n", "'Total' is the sum.*Remove"),
        ("TOTAL: 1\nthe 0.66667\nof 0.33334\n", "'TOTAL:' is the sum"),
        ("word,count,share\nthe,5,.6\nof,3,.4\n,8,1\n", "'' is the sum"),
        ('a,1\nb,1\n",2\nc,3\n",4\n', "Line 3"),
        ("a" * 200_000 + " 1", "cannot be parsed"),
        ("", "counts no word"),
        ("a 0\n", "counts no word"),
    ],
)
def test_bad_files_are_refused(save, content, message):
    with pytest.raises(SparkpoolError, match=message):
        read_counts(save("counts", content))


def test_total_may_be_a_word_and_a_word_may_have_half_the_counts(save):
    assert entries(save("counts", "the 5\nof 3\ntotal 2\n")) == [("the", 5), ("of", 3), ("total", 2)]


def test_a_missing_file_names_the_flag(tmp_path):
    with pytest.raises(SparkpoolError, match="--counts"):
        read_counts(tmp_path / "missing")


@settings(max_examples=100)
@given(
    st.lists(st.tuples(st.text('aé1,;"', min_size=1, max_size=4), st.integers(1, 10**12)), min_size=1),
    st.sampled_from(",;"),
)
def test_reads_what_the_csv_module_writes(save, rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows(rows)
    assert entries(save("counts", text.getvalue())) == rows


def test_wikipedias_counts(data_folder):
    path = data_folder / "sif/enwiki_vocab_min200.txt.gz"
    with gzip.open(path, "rt", encoding="utf-8") as file:
        assert entries(path) == [(word, int(count)) for word, count in map(str.split, file)]
