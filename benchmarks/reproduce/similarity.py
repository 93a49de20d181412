"""Unsupervised similarity: the SIF paper's first table."""

from functools import partial

import numpy as np
import pandas as pd

from benchmarks.reproduce import data
from benchmarks.reproduce.lab import Lab, Model, Result, cell, markdown, number
from sparkpool import Encoder
from sparkpool.learning.evaluation.metrics import RESAMPLES, interval
from sparkpool.pairs.pairing import cosines
from sparkpool.stats.moments import SecondMoment

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"
PAPER = {
    "GloVe mean": "52.5 42.3 54.2 52.7 65.9 30.3",
    "GloVe tf-idf": "58.7 52.1 63.8 60.6 69.4 33.8",
    "GloVe SIF": "56.2 56.6 68.5 71.7 72.2 48.0",
    "PSL SIF": "59.5 61.8 73.5 76.3 72.9 49.0",
}


def table(lab: Lab) -> str:
    sets = {f"STS{year}": list(data.sts(lab.data, f"20{year}-test").values()) for year in (12, 13, 14, 15)}
    sets |= {
        "SICK": [data.sick(lab.data, "test")],
        "Twitter": [data.twitter(lab.data)],
        "STS-B": [data.sts_benchmark(lab.data, "test")],
    }
    dev = [*data.sts(lab.data, "2012-train").values(), data.sick(lab.data, "train")]
    sentences = [frame[side] for frames in sets.values() for frame in frames for side in ("first", "second")]
    corpus = lab.corpus("sentences", pd.concat(sentences).to_frame("text"))
    # The paper fits the common component on each subset, so here it is taken out after encoding.
    counted = partial(Model.of, counts=str(data.word_counts(lab.data)), remove_components=0)
    systems = {
        "`mean`": (Model.of("mean"), 0),
        "`idf`": (Model.of("idf", input=str(corpus)), 0),
        "`sif`": (counted("sif"), 1),
        "`zipf`": (counted("zipf"), 0),
        "`sif+zipf`": (counted("sif+zipf"), 1),
        "`zipf --remove-components 1`": (counted("zipf"), 1),
    }
    if lab.subword_vectors:
        systems["`sif`, MiniLM's table"] = (counted("sif", vectors=lab.subword_vectors), 1)

    def measure(model: Model, components: int) -> dict[str, Result]:
        encoder = Encoder.load(lab.model(model))
        return {name: _score(encoder, components, frames) for name, frames in (sets | {"dev": dev}).items()}

    results = {
        name: lab.remember(
            f"similarity-{lab.model(model).name}-{components}", partial(measure, model, components)
        )
        for name, (model, components) in systems.items()
    }
    chosen = max(results, key=lambda name: results[name]["dev"]["pearson"])
    rows = [[f"Paper: {name}", "", *figures.split()] for name, figures in PAPER.items()]
    for name, result in results.items():
        title = f"**{name}**" if name == chosen else name
        figures = [cell(result[column], "pearson", percent=True) for column in sets]
        rows.append([title, number(result["dev"]["pearson"], percent=True), *figures])
    return markdown(["", "dev", *sets], rows)


def _score(encoder: Encoder, components: int, subsets: list[pd.DataFrame]) -> Result:
    """The mean of the subsets' correlations. Pairs are resampled within each subset."""
    random, whole, resampled = np.random.default_rng(0), [], []
    for frame in subsets:
        vectors = encoder.encode(pd.concat([frame["first"], frame["second"]]))
        common = SecondMoment.of(vectors).top_components(components)
        found, labels = (
            cosines(*np.split(vectors - vectors @ common.T @ common, 2)),
            frame["label"].to_numpy(),
        )
        whole.append(np.corrcoef(found, labels)[0, 1])
        draws = random.integers(len(frame), size=(RESAMPLES, len(frame)))
        resampled.append([np.corrcoef(found[draw], labels[draw])[0, 1] for draw in draws])
    return {"pearson": float(np.mean(whole)), "pearson_interval": interval(np.mean(resampled, axis=0))}
