"""How well `match` finds the right rows and near-duplicates, and how it scales.

The parts are `quality`, `links`, `duplicates`, `ratings`, `speed` and `memory`.
All need the data folder, and `quality` and `speed` need sparkpool[bench] for the peers.
"""

import argparse
import gzip
import json
import os
import sys
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from benchmarks import corpora
from benchmarks.measure import hardware, run_measured
from benchmarks.workspace import COMMAND, Workspace, add_flags, command, minilm_in_model2vec
from sparkpool.engine.interface import InlineEngine
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.sources.files import list_files, open_corpus
from sparkpool.sources.read_options import ReadOptions
from sparkpool.tokens.texts import TextJoin

SETS = ("abt-buy", "dblp-acm", "scifact", "cranfield", "clinc")
BY_NDCG = ("scifact", "cranfield")
DUPLICATE_SETS = ("abstracts", "cytology", "stroke", "rewrites")
THRESHOLDS = (0.75, 0.8, 0.85, 0.9)  # around that of the recipe for near-duplicates
LINK_THRESHOLDS = (0.3, 0.4, 0.5, 0.6)  # around that of the recipe for catalogues
TITLE_WORDS = 10


def matches(work: Workspace, queries: Path, searched: Path | None, *flags: object) -> pd.DataFrame:
    against = ("--against", searched) if searched else ()
    output = work.folder / "matches"
    command("match", "--input", queries, *against, "--id", "id", "--output", output, "--overwrite", *flags)
    return pd.read_parquet(output).astype({"id": int, "match_id": int})


def numbered(work: Workspace, name: str, texts: Sequence[str]) -> Path:
    """A corpus whose ids are the places of its texts."""
    rows = pd.DataFrame({"id": range(len(texts)), "text": texts})
    return work.made(f"{name}.parquet", lambda path: rows.to_parquet(path, row_group_size=10_000))


def default_table(work: Workspace, corpus: Path, name: str = "") -> tuple[str, Path]:
    """The flag for the table that the commands fit on `corpus` by default. It is kept, to save time."""

    def fit(path: Path) -> None:
        source = open_corpus(list_files(str(corpus)), ReadOptions(), ["text"], InlineEngine())
        TableOptions().fit(source, ["text"], TextJoin()).save(path)

    return "--model", work.made(f"table-{name or corpus.stem}", fit)


def judged_set(data: Path, name: str) -> tuple[list[str], list[str], np.ndarray]:
    """The queries, the searched texts, and the grade of each for each."""
    if name == "clinc":
        with gzip.open(data / "clinc/data_full.json.gz") as file:
            splits = json.load(file)
        (queries, wanted), (texts, intents) = (np.array(splits[split]).T for split in ("test", "train"))
        return queries.tolist(), texts.tolist(), wanted[:, None] == intents
    queries, corpus, relevant = (
        pd.read_csv(data / "neighbours" / name / f"{part}.csv.gz", keep_default_na=False)
        for part in ("queries", "corpus", "relevant")
    )
    queries, relevant = queries[queries.id.isin(relevant.query_id)], relevant[relevant.id.isin(corpus.id)]
    grades = np.zeros((len(queries), len(corpus)), np.float32)
    places = pd.Index(queries.id).get_indexer(relevant.query_id), pd.Index(corpus.id).get_indexer(relevant.id)
    grades[places] = relevant.grade.clip(lower=0)
    return queries.text.tolist(), corpus.text.tolist(), grades


def scores_of(name: str, best: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """For each query, nDCG@10 or whether its best match is right."""
    gains, discounts = np.take_along_axis(grades, best, axis=1), 1 / np.log2(np.arange(2, 12))
    if name not in BY_NDCG:
        return gains[:, 0] > 0
    return gains @ discounts / np.maximum(-np.sort(-grades)[:, :10] @ discounts, 1e-9)


def by_bm25(queries: list[str], texts: list[str], count: int, backend: str = "numpy") -> np.ndarray:
    import bm25s
    from Stemmer import Stemmer

    options = {"stopwords": "en", "stemmer": Stemmer("english"), "show_progress": False}
    index = bm25s.BM25(backend=backend)
    index.index(bm25s.tokenize(texts, **options), show_progress=False)
    tokens = bm25s.tokenize(queries, **options)
    return index.retrieve(tokens, k=count, n_threads=-1, show_progress=False).documents


def by_semhash(queries: list[str], texts: list[str]) -> None:
    from semhash import SemHash

    SemHash.from_records(texts, model=minilm_in_model2vec()).deduplicate(queries)


def by_halves(values: np.ndarray) -> str:
    return f"{values[::2].mean():.3f} {values[1::2].mean():.3f} {values.mean():.3f}"


def quality(work: Workspace, flags: argparse.Namespace) -> None:
    print("Each score is of the even queries, on which the defaults were chosen, the odd ones, and all.")
    for name in SETS:
        queries, texts, grades = judged_set(work.data, name)
        files = numbered(work, f"{name}-queries", queries), numbered(work, name, texts)
        found = matches(work, *files, "--top", 10, *default_table(work, files[1]))
        best = found.pivot(index="id", columns="rank", values="match_id").to_numpy()
        own, peer = scores_of(name, best, grades), scores_of(name, by_bm25(queries, texts, 10), grades)
        print(f"{name:10} match {by_halves(own)}   BM25 {by_halves(peer)}", flush=True)


def links(work: Workspace, flags: argparse.Namespace) -> None:
    """The manual's recipe. Half of the searched rows are left out, so half of the queries have no match."""
    print("Precision and recall of the best match: of the even queries, the odd ones, and all.")
    for name in SETS[:2]:
        queries, texts, grades = judged_set(work.data, name)
        kept = np.random.default_rng(0).permutation(len(texts))[: len(texts) // 2]
        searched = numbered(work, f"{name}-half", [texts[place] for place in kept])
        table = default_table(work, numbered(work, name, texts))
        best = matches(work, numbered(work, f"{name}-queries", queries), searched, "--top", 1, *table)
        best, grades = best.sort_values("id"), grades[:, kept]
        is_right, halves = grades[best.id, best.match_id] > 0, np.arange(len(queries)) % 2
        is_first_claim = best.groupby("match_id").similarity.rank("first", ascending=False) == 1
        for threshold in LINK_THRESHOLDS:
            is_taken = (is_first_claim & (best.similarity >= threshold)).to_numpy()
            print(f"{name:10} {threshold}: {precisions(is_taken, is_right, grades.any(axis=1), halves)}")


def precisions(is_taken: np.ndarray, is_right: np.ndarray, is_wanted: np.ndarray, halves: np.ndarray) -> str:
    """Precision and recall on each half of the rows, and on all."""
    hits, parts = is_taken & is_right, (halves == 0, halves == 1, halves >= 0)
    return "   ".join(f"{hits[p & is_taken].mean():.3f} {hits[p & is_wanted].mean():.3f}" for p in parts)


def duplicates(work: Workspace, flags: argparse.Namespace) -> None:
    """The manual's recipe. A dropped row is right if an earlier one is in its group."""
    print(
        "Precision and recall: of the even groups, on which the threshold was chosen, the odd ones, and all."
    )
    for name in DUPLICATE_SETS:
        rows = pd.read_csv(work.data / "duplicates" / f"{name}.csv.gz", keep_default_na=False)
        corpus = numbered(work, name, rows.text.tolist())
        found = matches(work, corpus, None, *default_table(work, corpus))
        is_duplicate, halves = rows.group.duplicated().to_numpy(), pd.factorize(rows.group)[0] % 2
        for threshold in THRESHOLDS:
            alike = found[found.similarity >= threshold]
            graph = coo_array((alike.similarity, (alike.id, alike.match_id)), (len(rows), len(rows)))
            is_dropped = pd.Series(connected_components(graph, directed=False)[1]).duplicated().to_numpy()
            print(f"{name:10} {threshold:.2f}: {precisions(is_dropped, is_duplicate, is_duplicate, halves)}")


def rating_predictor(work: Workspace) -> Path:
    train = "train", "--input", work.data / "ratings/train.csv.gz", "--label", "stars", "--learner", "ridge"
    return work.made("ratings", lambda path: command(*train, "--predictor", path))


def ratings(work: Workspace, flags: argparse.Namespace) -> None:
    test, report = work.data / "ratings/test.csv.gz", ("--report", work.folder / "ratings-report")
    found = command("evaluate", "--predictor", rating_predictor(work), "--input", test, *report)
    print(f"ratings: Spearman {found['spearman']:.3f}, RMSE {found['rmse']:.2f}")


def titles(work: Workspace, rows: int, seed: int = 0) -> Path:
    if (file := work.folder / f"titles{seed}-{rows}.parquet").exists():
        return file
    real = pd.read_csv(work.data / "yahoo/titles/train.csv.gz", header=None, dtype=str, keep_default_na=False)
    spliced = corpora.splice(list(zip(real[0], real[1], strict=True)), TITLE_WORDS, seed)
    return numbered(work, file.stem, [text for _, text in islice(spliced, rows)])


def title_table(work: Workspace) -> tuple[str, Path]:
    return default_table(work, titles(work, 100_000), "titles")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of all processes together

    def __str__(self) -> str:
        return f"{self.seconds:6.1f} s, {self.cpu_seconds:6.1f} s of CPU, {self.megabytes:6,.0f} MB"


def cost_of(*arguments: object) -> Cost:
    before, usage = sum(os.times()[2:4]), run_measured(arguments)
    return Cost(usage.seconds, sum(os.times()[2:4]) - before, usage.pss / 1e6)


def matching_cost(work: Workspace, *corpora: object) -> Cost:
    flags = "--id", "id", *title_table(work), "--output", work.output, "--overwrite"
    return cost_of(*COMMAND, "match", *corpora, *flags)


def print_recall(work: Workspace, queries: Path, searched: Path, count: int) -> None:
    """Compare the matches in `work.output` with those of an exact search, for the first `count` queries."""
    sample = numbered(work, f"first-of-{queries.stem}", pd.read_parquet(queries).text[:count].tolist())
    exact = matches(work, sample, searched, *title_table(work), "--exact", "--top", 6)
    if queries == searched:
        exact = exact[exact.id != exact.match_id]
    exact = exact.sort_values(["id", "rank"]).groupby("id").head(5)
    found = pd.read_parquet(work.output, filters=[("id", "<", count)])
    is_found = exact.merge(found, "left", ["id", "match_id"]).rank_y.notna().to_numpy()
    print(
        f"Found {is_found[::5].mean():.1%} of the exact best matches, {is_found.mean():.1%} of the best five."
    )


def speed(work: Workspace, flags: argparse.Namespace) -> None:
    rows = flags.rows or 100_000
    queries, searched = titles(work, rows, seed=1), titles(work, rows)
    matches(work, titles(work, 100), searched, *title_table(work))  # This compiles the kernels.
    print(f"match    {matching_cost(work, '--input', queries, '--against', searched)}", flush=True)
    print_recall(work, queries, searched, 2000)
    copies = numbered(work, f"copies-of-{searched.stem}", [pd.read_parquet(searched).text[0]] * rows)
    print(f"copies   {matching_cost(work, '--input', copies)}", flush=True)
    for peer in ("bm25s", "semhash"):
        cost = cost_of(sys.executable, "-m", "benchmarks.matching", "--peer", peer, queries, searched)
        print(f"{peer:8} {cost}", flush=True)


def memory(work: Workspace, flags: argparse.Namespace) -> None:
    corpus = titles(work, flags.rows or 1_400_000)
    print(f"match    {matching_cost(work, '--input', corpus)}", flush=True)
    print_recall(work, corpus, corpus, 300)


PARTS = {part.__name__: part for part in (quality, links, duplicates, ratings, speed, memory)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--rows", type=int, help="for speed and memory")
    parser.add_argument("--peer", nargs=3, help=argparse.SUPPRESS)  # runs a peer in a process of its own
    flags = parser.parse_args()
    if flags.peer:
        queries, texts = (pd.read_parquet(file).text.tolist() for file in flags.peer[1:])
        by_bm25(queries, texts, 5, "numba") if flags.peer[0] == "bm25s" else by_semhash(queries, texts)
        return
    print(hardware())
    for name in flags.only:
        PARTS[name](Workspace(flags), flags)


if __name__ == "__main__":
    main()
