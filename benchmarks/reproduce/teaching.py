"""Taught tables, between `sif` on the same start and the teacher. Teaching sees no test text or label."""

import tempfile
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors.numpy import save_file
from scipy.stats import spearmanr
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from benchmarks.reproduce import data
from benchmarks.reproduce.lab import Lab, Model, markdown, number
from sparkpool import Encoder
from sparkpool.model.teacher import Teacher
from sparkpool.pairs.pairing import cosines

TEACHER = "hf:Xenova/all-MiniLM-L6-v2"
_AG_ROWS, _FEW, _DRAWS = 20_000, 1000, 5
Encode = Callable[[list[str]], np.ndarray]


def table(lab: Lab) -> str:
    sets = {name: [data.topics(lab.data, name, split) for split in ("train", "test")] for name in data.TOPICS}
    sets["AG News"][0] = sets["AG News"][0][:_AG_ROWS]
    sets = {"CLINC150": [data.clinc(lab.data, split) for split in ("train", "test")], **sets}
    train, pairs = (data.sts_benchmark(lab.data, split) for split in ("train", "test"))
    sentences = pd.concat([train["first"], train["second"]])
    sentences = sentences[~sentences.isin([*pairs["first"], *pairs["second"]])]
    similar = partial(_similarity, pairs)
    tasks = {
        "STS-B, taught on its training sentences": (sentences, similar),
        "STS-B, taught on Yahoo titles": (sets["Yahoo titles"][0]["text"], similar),
    }
    for name, (own, test) in sets.items():
        tasks[name] = own["text"][~own["text"].isin(test["text"])], partial(_accuracy, own, test)

    with tempfile.TemporaryDirectory() as work:
        teacher = cache(lambda: Teacher(TEACHER, lab.context.engine, Path(work), {}))

        def row(texts: pd.Series, score: Callable[[Encode], str]) -> list[str]:
            corpus = str(lab.corpus("teaching", texts.reset_index(drop=True).to_frame("text")))
            starts = {"vectors": _start(lab, teacher)}, {"vectors": None, "teacher": TEACHER}
            models = (lab.model(Model.of("sif", input=corpus, **start)) for start in starts)
            ways = [
                *(Encoder.load(model).encode for model in models),
                lambda texts: teacher().embed(texts),
            ]
            return list(map(score, ways))

        rows = [
            [name, *lab.remember(f"teaching-{name}", partial(row, *task))] for name, task in tasks.items()
        ]
    return markdown(["", "`sif`", "Taught", "Teacher"], rows)


def _start(lab: Lab, teacher: Callable[[], Teacher]) -> str:
    """The table that teaching starts from, as a folder for --vectors."""
    folder = lab.work / "teacher-tokens"
    if not (folder / "tokenizer.json").exists():
        folder.mkdir(exist_ok=True)
        start = teacher().token_vectors(folder)
        rows = np.load(start.matrix_file)[start.rows] * (start.rows >= 0)[:, None]
        save_file({"embeddings": rows}, folder / "model.safetensors")
        (folder / "tokenizer.json").write_text(str(start.tokenizer_json))
    return str(folder)


def _similarity(pairs: pd.DataFrame, encode: Encode) -> str:
    found = cosines(encode(list(pairs["first"])), encode(list(pairs["second"])))
    return number(spearmanr(found, pairs["label"]).statistic, percent=True)


def _accuracy(train: pd.DataFrame, test: pd.DataFrame, encode: Encode) -> str:
    """Of an untuned linear SVM on unit rows: with all labels, and the mean over some draws of a few."""
    known, unseen = (normalize(encode(list(frame["text"]))) for frame in (train, test))

    def accuracy(rows: np.ndarray) -> float:
        svm = LinearSVC(dual=True, tol=0.1, random_state=0).fit(known[rows], train["label"].iloc[rows])
        return svm.score(unseen, test["label"])

    order = np.random.default_rng(0).permutation(len(train))
    few = np.mean([accuracy(rows) for rows in order[: _FEW * _DRAWS].reshape(_DRAWS, _FEW)])
    return f"{number(accuracy(order))} / {number(few)}"
