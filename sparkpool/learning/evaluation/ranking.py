"""MAP and MRR, as `trec_eval` defines them."""

from typing import Any

import numpy as np
import pandas as pd

from sparkpool.learning.evaluation.metrics import bootstrap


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


def ranking_metrics(groups: np.ndarray, relevant: np.ndarray, scores: np.ndarray) -> dict[str, Any]:
    """MAP and MRR, with intervals from resampling whole groups, and the MAP of a random order."""
    found = ranking_scores(groups, relevant, scores)
    shuffled = ranking_scores(groups, relevant, np.random.default_rng(0).random(len(scores)))
    metrics: dict[str, Any] = {}
    for name in ("map", "mrr"):
        metrics[name] = float(found[name].mean())
        metrics[f"{name}_interval"] = bootstrap(np.mean, found[name].to_numpy())
    return metrics | {
        "random_map": float(shuffled["map"].mean()),
        "groups": len(found),
        "groups_with_none_relevant": int((found["mrr"] == 0).sum()),
    }
