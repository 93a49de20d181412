"""Topic classification, and accuracy against k and C."""

from math import ceil
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.reproduce import baselines, data
from benchmarks.reproduce.answers import ICA
from benchmarks.reproduce.lab import Lab, Model, Result, cell, markdown
from sparkpool import Encoder

# For AG News and Yahoo, on the whole sets.
PAPER = {
    "Bag of words (here tf-idf, SVM)": (".883", ".666"),
    "Bag of 5,000 centroids, logistic": (".853", ".588"),
    "Character ConvNet": (".916", ".699"),
    "`pca+mean`, SVM": (".896", ".688"),
    "`pca+mean`, KNN": (".906", ".672"),
    "The three `ica` models, KNN, stacked": (".910", ".703"),
}
_MOST_NEIGHBOURS = 200_000  # KNN compares all rows with all, so a larger corpus is thinned to this


def table(lab: Lab) -> str:
    results = {name: _on_corpus(lab, name) for name in data.TOPICS}
    _draw_curves(results["AG News"], lab.work / "tuning.png")
    rows = [
        [
            title,
            *PAPER.get(title, ("", "")),
            *(cell(own[title], "accuracy") for own in results.values() if title in own),
        ]
        for title in dict.fromkeys([*PAPER, *results["AG News"]])
    ]
    return markdown(["", "Paper: AG", "Paper: Yahoo", *results], rows)


def _on_corpus(lab: Lab, name: str) -> dict[str, Result]:
    train, test = (data.topics(lab.data, name, split) for split in ("train", "test"))
    corpora = {"train": lab.corpus(f"{name}-train", train), "test": lab.corpus(f"{name}-test", test)}
    step = ceil(len(train) / _MOST_NEIGHBOURS)
    knn = {"learner": "knn", "where": f"id % {step} = 0" if step > 1 else None}
    pca, sif = [Model.of("pca+mean")], [Model.of("sif", tfidf=True, input=str(corpora["train"]))]
    stem = corpora["train"].stem
    return {
        "`sif --tfidf`, SVM": lab.experiment(sif, corpora),
        "`sif`, SVM": lab.experiment(sif, corpora, dense_only=True),
        "`sif`, KNN": lab.experiment(sif, corpora, **knn),
        "`ica+ggd-fv`, SVM": lab.experiment(ICA[-1:], corpora),
        "`pca+mean`, SVM": lab.experiment(pca, corpora),
        "`pca+mean`, KNN": lab.experiment(pca, corpora, **knn),
        "The three `ica` models, KNN, stacked": lab.experiment(ICA, corpora, **knn),
        "Bag of words (here tf-idf, SVM)": lab.remember(
            f"{stem}-tfidf", lambda: baselines.tfidf(train, test)
        ),
        "Bag of 5,000 centroids, logistic": lab.remember(
            f"{stem}-centroids",
            lambda: baselines.bag_of_centroids(Encoder.load(lab.model(Model.of("mean"))), train, test),
        ),
    }


def _draw_curves(results: dict[str, Result], file: Path) -> None:
    tunings = {
        title.split("`")[1] + title.split("`")[2]: result["tuning"]
        for title, result in results.items()
        if title.startswith("`")
    }
    members = results["The three `ica` models, KNN, stacked"]["tuning"]["members"]
    tunings |= {f"{model.method}, KNN": tuning for model, tuning in zip(ICA, members, strict=True)}
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = dict(zip("kC", figure.subplots(1, 2, sharey=True), strict=True))
    for title, tuning in tunings.items():
        values, scores = zip(*((point["value"], point["score"]) for point in tuning["curve"]), strict=True)
        panels[tuning["parameter"]].semilogx(values, scores, ".-", label=title)
    for parameter, axes in panels.items():
        axes.set_xlabel(parameter)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right", frameon=False)
    panels["k"].set_ylabel("accuracy on held-out AG News rows")
    figure.savefig(file, dpi=110)
