"""Large corpora spliced from small real ones, with no two rows equal."""

import csv
import gzip
import random
import string
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from sparkpool.sources.demo_corpus import labelled_paragraphs

SHORT, LONG = 39, 90  # mean words of AG News and of Yahoo! Answers
YAHOO_COLUMNS = ("label", "title", "content", "best_answer")
_CYRILLIC = "абцдефгхийклмнопщрстувшжыз"
TO_CYRILLIC = str.maketrans(string.ascii_letters, _CYRILLIC + _CYRILLIC.upper())

Labelled = tuple[str, str]


def real_texts(data: Path | None, words: int) -> list[Labelled]:
    """AG News for short texts and Yahoo for long ones; with no data folder, the demo's docstrings."""
    if data is None:
        return [(library, text) for text, library in labelled_paragraphs().items()]
    texts = []
    for path in sorted((data / ("ag_news" if words == SHORT else "yahoo/full")).glob("*.csv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            texts += [(label, " ".join(parts).replace("\\n", " ")) for label, *parts in csv.reader(file)]
    return texts


def splice(texts: list[Labelled], words: int, seed: int = 0) -> Iterator[Labelled]:
    """Without end: three runs of words from texts of one label, as long as a real text scaled to `words`."""
    streams: dict[str, list[str]] = {}
    for label, text in texts:
        streams.setdefault(label, []).extend(text.replace("\\", " ").split())
    scale = words * len(texts) / sum(map(len, streams.values()))
    shapes = [(label, max(2, round(scale * len(text.split()) / 3))) for label, text in texts]
    chance, seen = random.Random(seed), set()
    while True:
        label, run = chance.choice(shapes)
        starts = (chance.randrange(len(streams[label])) for _ in range(3))
        text = " ".join(word for start in starts for word in streams[label][start : start + run])
        if hash(text) not in seen:
            seen.add(hash(text))
            yield label, text


def with_fresh_words() -> Callable[[str], str]:
    """Adds a word that was never seen to a text: about 1% of a long one, and a fifth of them compounds."""
    chance = random.Random(0)

    def add(text: str) -> str:
        word = "".join(chance.choices(string.ascii_lowercase, k=chance.randint(7, 11)))
        return (
            f"{text} {word[:4]}{chance.choice('-.')}{word[4:]}" if chance.random() < 0.2 else f"{text} {word}"
        )

    return add


def write_corpus(
    path: Path, rows: Iterator[Labelled], count: int, change: Callable[[str], str] = str
) -> Path:
    """label and text, as Parquet or as CSV with a header, by the name."""
    labels, texts = zip(*((label, change(text)) for label, text in islice(rows, count)), strict=True)
    table = pa.table({"label": labels, "text": texts})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=20_000)
    else:
        pyarrow.csv.write_csv(table, path)
    return path


def write_like_yahoo(path: Path, rows: Iterator[Labelled], count: int) -> Path:
    """One file of four quoted columns with no header, and an escaped line break in each answer."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, quoting=csv.QUOTE_ALL, lineterminator="\n")
        for label, text in islice(rows, count):
            words = text.split(" ")
            title, content, answer = len(words) // 8, len(words) * 3 // 8, len(words) * 6 // 8
            parts = [words[:title], words[title:content], words[content:answer], words[answer:]]
            first, second, third, fourth = map(" ".join, parts)
            writer.writerow([label, first, second, f"{third}\\n{fourth}"])
    return path
