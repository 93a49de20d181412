"""How good the rows of `train --review` are, and what it costs. docs/review.md has the results.

python -m benchmarks.review suspects --data DIR --work DIR   # crowd labels; needs sparkpool[bench]
python -m benchmarks.review teaching --data DIR --work DIR   # suggested rows against random ones
python -m benchmarks.review memory   --data DIR --work DIR   # a review of spliced posts

Embedding tables stay in --work, and a rerun of the same code takes them from there.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from threadpoolctl import threadpool_limits

from benchmarks.corpora import LONG, real_texts, splice, write_corpus
from benchmarks.labelled_sets import load_set
from benchmarks.measure import folder_for_this_code, hardware, run_measured
from benchmarks.reproduce.data import find
from sparkpool import TextClassifier
from sparkpool.learning.training.table_choice import DEFAULT_VECTORS

FIRST = (100, 500, 1000)
LABELS, ADDED = 300, 200


def table_for(rows: pd.DataFrame, folder: Path) -> Path:
    """A folder with the default table. That sees no labels, so one serves every draw."""
    if not folder.exists():
        TextClassifier().fit(rows["text"], rows["label"]).predictor_.save(folder)
    return folder


def reviewed_rows(classifier: TextClassifier, rows: pd.DataFrame, sheet: str, count: int) -> np.ndarray:
    """Fit, and return the positions that a sheet of the review lists."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "review.xlsx"
        classifier.fit(rows["text"], rows["label"], review=file, review_rows=count)
        return pd.read_excel(file, sheet_name=sheet)["key"].to_numpy()


def cleanlab_suspects(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Each way that it ranks rows, for logistic regressions with several C on tf-idf of words and pairs."""
    from cleanlab.filter import find_label_issues
    from cleanlab.rank import get_label_quality_scores

    terms = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit_transform(rows["text"])
    labels, folds, found = pd.factorize(rows["label"])[0], StratifiedKFold(shuffle=True, random_state=0), {}
    for c in (0.3, 1, 3, 10):
        model = LogisticRegression(C=c, max_iter=1000)
        chances = cross_val_predict(model, terms, labels, cv=folds, method="predict_proba")
        for ranking in ("self_confidence", "normalized_margin"):
            issues = find_label_issues(labels, chances, return_indices_ranked_by=ranking, n_jobs=1)
            found[f"cleanlab, C = {c}, {ranking}, issues"] = issues
            for adjusted in (False, True):
                quality = get_label_quality_scores(
                    labels, chances, method=ranking, adjust_pred_probs=adjusted
                )
                found[f"cleanlab, C = {c}, {ranking}, all rows{', adjusted' * adjusted}"] = np.argsort(
                    quality
                )
    return found


def compare_suspects(arguments: argparse.Namespace) -> None:
    rows = pd.read_csv(find(arguments.data / "noisy_labels/ag_news.csv"), dtype=str, keep_default_na=False)
    classifier = TextClassifier(model=table_for(rows, arguments.work / "noisy-table"))
    found = {"sparkpool": reviewed_rows(classifier, rows, "Suspects", max(FIRST)), **cleanlab_suspects(rows)}
    is_wrong = (rows["label"] != rows["reference"]).to_numpy()
    print(f"The share of wrong labels among the first suspects. Among all rows it is {is_wrong.mean():.3f}.")
    shares = {}
    for side, ranked in found.items():
        lists = {str(count): (ranked, count) for count in FIRST}
        # The way to rank rows was chosen with the references of the even rows in view.
        lists["250 of the odd rows"] = ranked[ranked % 2 == 1], 250
        shares[side] = {name: is_wrong[own[:n]].mean() for name, (own, n) in lists.items() if len(own) >= n}
    print(pd.DataFrame(shares).T.round(3).to_string(na_rep=""))


def compare_teaching(arguments: argparse.Namespace) -> None:
    """Test accuracy. In each draw both sides add to the same labels."""
    for name in ("CLINC150", "AG News"):
        task, draws = load_set(arguments.data, name), []
        rows = task.train.reset_index(drop=True)
        classifier = TextClassifier(model=table_for(rows, arguments.work / f"{name}-table"))

        for seed in range(arguments.draws):
            first, random = np.split(
                np.random.default_rng(seed).permutation(len(rows))[: LABELS + ADDED], [LABELS]
            )
            suggested = reviewed_rows(classifier, with_labels_at(rows, first), "Unlabelled", ADDED)
            scores = {"before": classifier.score(task.test["text"], task.test["label"])}
            for side, added in {"random": random, "suggested": suggested}.items():
                more = with_labels_at(rows, np.append(first, added))
                classifier.fit(more["text"], more["label"])
                scores[side] = classifier.score(task.test["text"], task.test["label"])
            print(name, seed, scores, file=sys.stderr, flush=True)
            draws.append(scores)
        table = pd.DataFrame(draws)
        gains = table["suggested"] - table["random"]
        print(f"{name}: {table.mean().round(3).to_dict()}", end="; ")
        print(
            f"gain {gains.mean():.3f} ± {gains.sem():.3f}, ahead in {(gains > 0).sum()} of {len(gains)} draws"
        )


def with_labels_at(rows: pd.DataFrame, positions: np.ndarray) -> pd.DataFrame:
    return rows.assign(label=rows["label"].where(rows.index.isin(positions), None))


def measure_memory(arguments: argparse.Namespace) -> None:
    """The second run finds its predictor up to date, so it only reviews."""
    corpus = arguments.work / f"posts-{arguments.rows}.parquet"
    if not corpus.exists():
        write_corpus(corpus, splice(real_texts(arguments.data, LONG), LONG), arguments.rows)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "sparkpool", "train", "--input", corpus, "--label", "label"]
        command += ["--vectors", DEFAULT_VECTORS, "--predictor", f"{folder}/predictor", "--cores", "1"]
        for step, flags in {"Training": [], "Reviewing": ["--review", f"{folder}/review.xlsx"]}.items():
            before = children_cpu_seconds()
            usage = run_measured([*command, *flags])
            print(f"{step}: {children_cpu_seconds() - before:.0f} CPU s, {usage.pss / 1e9:.2f} GB")


def children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def main() -> None:
    measures = {"suspects": compare_suspects, "teaching": compare_teaching, "memory": measure_memory}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--data", type=Path, required=True, help="the folder of the public sets")
    parser.add_argument("--work", type=folder_for_this_code, required=True)
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--rows", type=int, default=400_000)
    arguments = parser.parse_args()
    print(hardware())
    with threadpool_limits(1):
        measures[arguments.measure](arguments)


if __name__ == "__main__":
    main()
