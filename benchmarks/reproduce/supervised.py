"""Supervised similarity, entailment and sentiment."""

from functools import partial

import pandas as pd

from benchmarks.reproduce import data
from benchmarks.reproduce.lab import Lab, Model, Result, best_tuned, cell, markdown

PAPER_STS12 = {"MSRpar": (".537", ".739"), "MSRvid": (".827", ".895"), "SMTeuroparl": (".513", ".617")}
_SPLITS = ("train", "dev", "test")
_PAIRS = {"text": "first", "pair_text": "second"}


def sts12_table(lab: Lab) -> str:
    sets = {split: data.sts(lab.data, f"2012-{split}") for split in ("train", "test")}
    training = lab.corpus("sts12", pd.concat(sets["train"].values()))
    model = Model.of("pca+mean", tfidf=True, input=str(training), text=["first", "second"])
    columns = [
        ["Paper: KRF", "`pca+mean`, `krf`", "Paper: blended with DKPro", "Blended with the similarities"]
    ]
    for name, (alone, blended) in PAPER_STS12.items():
        corpora = {split: lab.corpus(f"{name}-{split}", subsets[name]) for split, subsets in sets.items()}
        # SMTeuroparl pairs each first sentence with many translations, so tuning needs unseen ones.
        frame = sets["train"][name]
        held = pd.factorize(frame["first"])[0] % 3 == 0
        parts = {
            "train": lab.corpus(f"{name}-most", frame[~held]),
            "dev": lab.corpus(f"{name}-held", frame[held]),
        }
        run = partial(lab.experiment, [model], encoding=_PAIRS | {"similarities": True}, learner="krf")
        costs, trial = [0.03, 0.1, 0.3, 1, 3], parts | {"test": parts["dev"]}
        best = best_tuned([run(trial, c=costs, keep_length=k) | {"keep_length": k} for k in (False, True)])
        run = partial(run, corpora, c=best["tuning"]["value"], keep_length=best["keep_length"])
        forest, blend = run(), run(blend="similarities")
        columns.append([alone, cell(forest, "pearson"), blended, cell(blend, "pearson")])
    return markdown(["", *PAPER_STS12], list(zip(*columns, strict=True)))


def table(lab: Lab) -> str:
    counts = str(data.word_counts(lab.data))
    sick = {split: lab.corpus(f"sick-{split}", data.sick(lab.data, split)) for split in _SPLITS}
    sst = {split: lab.corpus(f"sst-{split}", data.sst(lab.data, split)) for split in _SPLITS}
    sif = Model.of("sif", sif_a=0.1, counts=counts, input=str(sick["train"]), text=["first", "second"])
    # On held-out training pairs the plain mean tells entailment better: SIF weakens words like "no".
    mean = Model.of("mean")
    for_sst = [Model.of("sif", sif_a=a, counts=counts, input=str(sst["train"])) for a in (0.1, 0.01)]
    for_sst.append(mean)

    def on_sick(model: Model, features: str, **settings: object) -> Result:
        encoding = _PAIRS | {"pair_features": features}
        return best_tuned(
            [lab.experiment([model], sick, encoding, keep_length=k, **settings) for k in (False, True)]
        )

    def on_sst(**settings: object) -> Result:
        return best_tuned([lab.experiment([model], sst, **settings) for model in for_sst])

    results = [
        (
            "SICK relatedness, Pearson",
            "`sif`, `pair-score`",
            "86.0",
            on_sick(sif, "both", learner="pair-score"),
        ),
        ("", "`sif`, `ridge`", "", on_sick(sif, "compared", learner="ridge")),
        (
            "SICK entailment, accuracy",
            "`mean`, `pair`",
            "84.6",
            on_sick(mean, "both", learner="pair", label="entailment"),
        ),
        ("", "`sif`, `pair`", "", on_sick(sif, "both", learner="pair", label="entailment")),
        ("SST binary, accuracy", "`mlp`", "82.2", on_sst(learner="mlp")),
        ("", "`logistic`", "", on_sst(learner="logistic")),
    ]
    rows = [
        [*titles, cell(result, "pearson" if "pearson" in result else "accuracy", percent=True)]
        for *titles, result in results
    ]
    return markdown(["", "Method and learner", "Paper", "sparkpool"], rows)
