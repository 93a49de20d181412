"""Ranking answers on TREC-QA, and the shapes of the models that this needs."""

from statistics import median

import numpy as np

from benchmarks.reproduce import data
from benchmarks.reproduce.lab import Lab, Model, Result, best_tuned, cell, markdown, number
from sparkpool import Encoder, read_features
from sparkpool.learning.evaluation.ranking import ranking_means, ranking_metrics
from sparkpool.model.shapes_figure import draw_shapes
from sparkpool.pairs.overlaps import NAMES

PAPER = {
    "mean": ".665 / .752",
    "gaussian-fv": ".662 / .763",
    "ggd-fv": ".654 / .757",
    "pca+mean": ".710 / .807",
    "pca+gaussian-fv": ".621 / .743",
    "pca+ggd-fv": ".623 / .729",
    "ica+mean": ".679 / .783",
    "ica+gaussian-fv": ".705 / .810",
    "ica+ggd-fv": ".719 / .824",
}
PAPER_ON_ALL = {"ica+ggd-fv": "best: .720 / .824", "stack": ".737 / .851"}
PAPER_SHAPES = {"ggd-fv": "1.9 to 2.1", "pca+ggd-fv": "near 1.9", "ica+ggd-fv": "0.8 to 2"}
ICA = [Model.of(method) for method in PAPER if method.startswith("ica")]

_PAIRS = {"text": "first", "pair_text": "second", "keep": ["first", "label"]}
_LEXICAL = _PAIRS | {"similarities": True}


def table(lab: Lab) -> str:
    splits = ("train", "train-all", "dev", "test")
    files = {split: lab.corpus(f"trecqa-{split}", data.trec_qa(lab.data, split)) for split in splits}
    systems: list[tuple[str, str, str, Result]] = []
    for split in splits[:2]:
        corpora = {"train": files[split], "dev": files["dev"], "test": files["test"]}
        paper = PAPER if split == "train" else PAPER_ON_ALL
        for model in map(Model.of, PAPER) if split == "train" else ICA:
            result = lab.experiment([model], corpora, _PAIRS, group="first")
            systems.append((f"`{model.method}`", split, paper.get(model.method, ""), result))
        result = lab.experiment(ICA, corpora, _PAIRS, group="first")
        systems.append(("the three `ica` models, stacked", split, paper.get("stack", ""), result))
        model = Model.of("pca+mean", tfidf=True, input=str(files[split]), text=["first", "second"])
        result = lab.experiment([model], corpora, _LEXICAL, group="first", blend="similarities")
        systems.append(("`pca+mean` blended with the similarities", split, "", result))

    chosen = best_tuned([result for *_, result in systems])
    rows = [
        [title, "", "", "", cell(result, "map"), cell(result, "mrr")]
        for title, result in _overlap_baselines(lab.features(model, files["test"], **_LEXICAL)).items()
    ]
    for title, split, figures, result in systems:
        scores = [number(result["tuning"]["score"]), cell(result, "map"), cell(result, "mrr")]
        rows.append([f"**{title}**" if result is chosen else title, split.upper(), figures, *scores])
    return markdown(["", "Trained on", "Paper: MAP / MRR", "dev MAP", "MAP", "MRR"], rows)


def _overlap_baselines(features: str) -> dict[str, Result]:
    frame = read_features(features)[1]
    similarities = np.stack(frame["similarities"])
    return {
        title: ranking_metrics(
            ranking_means(
                frame["first"].to_numpy(), frame["label"].to_numpy(), similarities[:, NAMES.index(name)]
            )
        )
        for title, name in (
            ("Word overlap", "words_first"),
            ("Word overlap, weighted by idf", "idf_words_first"),
        )
    }


def shapes_table(lab: Lab) -> str:
    shapes = {
        name: Encoder.load(lab.model(Model.of(name))).manifest["fitted"]["shapes"] for name in PAPER_SHAPES
    }
    (lab.work / "shapes.png").write_bytes(draw_shapes(shapes))
    rows = [
        [f"`{name}`", PAPER_SHAPES[name], f"{min(values):.2f} to {max(values):.2f}", f"{median(values):.2f}"]
        for name, values in shapes.items()
    ]
    return markdown(["", "Paper", "Range", "Median"], rows)
