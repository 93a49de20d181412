"""MAP and MRR, as `trec_eval` defines them."""

from typing import Any

import numpy as np
import pandas as pd

from sparkpool.learning.evaluation.numeric import ColumnMeans


def ranking_scores(groups: np.ndarray, relevant: np.ndarray, scores: np.ndarray) -> pd.DataFrame:
    """A row for each group: "map" is its average precision and "mrr" its reciprocal rank.

    A group with no relevant row scores 0. Among equal scores the relevant rows go last, so the order
    of a file, which often lists them first, can never help.
    """
    codes, relevant = pd.factorize(groups, sort=True)[0], np.asarray(relevant, bool)
    order = np.lexsort((relevant, -np.asarray(scores), codes))
    rows = pd.DataFrame({"group": codes[order], "relevant": relevant[order]})
    ranks = rows.groupby("group").cumcount() + 1
    hits = rows.groupby("group")["relevant"].cumsum()
    rows["map"], rows["mrr"] = (hits / ranks).where(rows["relevant"]), rows["relevant"] / ranks
    return rows.groupby("group").agg({"map": "mean", "mrr": "max"}).fillna(0.0)


def ranking_means(groups: np.ndarray, relevant: np.ndarray, scores: np.ndarray) -> ColumnMeans:
    """A mergeable state with a row for each group, so all of a group's rows must be given at once."""
    found = ranking_scores(groups, relevant, scores)
    shuffled = ranking_scores(groups, relevant, np.random.default_rng(0).random(len(scores)))
    columns = [found["map"], found["mrr"], shuffled["map"], found["mrr"] == 0]
    return ColumnMeans.of(np.column_stack(columns), np.ones(len(found)))


def ranking_metrics(state: ColumnMeans) -> dict[str, Any]:
    """MAP and MRR, with intervals from resampling whole groups, and the MAP of a random order."""
    metrics = state.with_intervals(map=lambda means: float(means[0]), mrr=lambda means: float(means[1]))
    random_map = float(state.means[2])
    return metrics | {
        "random_map": random_map,
        "beats_baseline": metrics["map_interval"][0] > random_map,
        "groups": int(state.weight),
        "groups_with_none_relevant": int(state.sums[3]),
    }
