"""The peers of `benchmarks.classifying`. Each is tuned on the very rows that `train` tunes on."""

import re
import tempfile
import time
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import precision_recall_curve
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from benchmarks.labelled_sets import EMOTIONS, LabelledSet, indicators
from benchmarks.workspace import MINILM
from sparkpool.engine.interface import InlineEngine
from sparkpool.learning.training.holdout import Fold
from sparkpool.learning.training.table_choice import DEFAULT_TEACHER, MULTILINGUAL_VECTORS
from sparkpool.model.teacher import Teacher

_LARGE = 10_000  # training rows, above which tuning is cut short
_CS = (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10)
_FASTTEXT_GRID = ((5, 0.1), (5, 0.5), (25, 0.5), (50, 1.0), (200, 1.0))  # epochs and learning rate
# As in sparkpool, a sign and a Chinese or Japanese character are each a word.
_WORD = re.compile(r"[^\W_\u2000-\u9fff]+|\S")
# From the numbers of some rows to their labels or, with several labels a text, to each label's score.
Answer = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Trial:
    """The labelled training rows, then any dev rows, then the test rows."""

    task: LabelledSet
    rows: pd.DataFrame
    training: np.ndarray
    splits: Sequence[Fold]

    @property
    def test(self) -> np.ndarray:
        return np.arange(len(self.rows))[-len(self.task.test) :]

    @property
    def held(self) -> np.ndarray:
        return np.concatenate([split.held for split in self.splits])

    def score(self, rows: np.ndarray, answers: np.ndarray, held_answers: np.ndarray) -> float:
        """With several labels a text, each label gets the threshold with the best F1 on the held-out rows."""
        if self.task.several:
            truths = indicators(self.rows["label"].iloc[self.held])
            answers = answers >= list(map(_best_threshold, truths.T, held_answers.T))
        return self.task.score(self.rows.iloc[rows], answers)

    def tuned(
        self, fit: Callable[[np.ndarray, Any], Answer], grids: Iterable[Sequence[Any]]
    ) -> dict[str, Any]:
        """Go up each grid, on a large set only until the score falls. The best is fitted on all rows."""
        tried = []
        for grid in grids:
            best = 0.0
            for value in grid:
                answers = np.concatenate([fit(split.fitted, value)(split.held) for split in self.splits])
                tried.append((score := self.score(self.held, answers, answers), value, answers))
                best = max(best, score)
                if score < best - 0.005 and len(self.training) > _LARGE:
                    break
        _, value, answers = max(tried, key=lambda each: each[0])
        return {
            "score": self.score(self.test, fit(self.training, value)(self.test), answers),
            "chosen": value,
        }


def _best_threshold(truths: np.ndarray, scores: np.ndarray) -> float:
    if not truths.any():
        return np.inf
    precision, recall, thresholds = precision_recall_curve(truths, scores)
    return thresholds[(precision * recall / np.maximum(precision + recall, 1e-9))[:-1].argmax()]


def _tuned_svm(trial: Trial, features: Any) -> dict[str, Any]:
    several, labels = trial.task.several, trial.rows["label"]
    targets = indicators(labels) if several else labels.to_numpy()

    def fit(rows: np.ndarray, value: tuple[str | None, float]) -> Answer:
        svm = LinearSVC(class_weight=value[0], C=value[1], dual=True, tol=0.1, random_state=0)
        model = (OneVsRestClassifier(svm) if several else svm).fit(features[rows], targets[rows])
        return lambda rows: (model.decision_function if several else model.predict)(features[rows])

    weights = [None, "balanced"] if trial.task.by_f1 else [None]
    return trial.tuned(fit, [list(product([each], _CS)) for each in weights])


def _normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text).lower()


def _words_and_bigrams(text: str) -> list[str]:
    words = _WORD.findall(_normalized(text))
    return [*words, *map(" ".join, pairwise(["<start>", *words, "<end>"]))]


def run_scikit_learn(trial: Trial) -> dict[str, Any]:
    """A linear SVM on sparkpool's terms. The idf comes from all training texts, labelled or not."""
    started, tfidf = time.process_time(), partial(TfidfVectorizer, sublinear_tf=True)
    characters = tfidf(analyzer="char_wb", ngram_range=(2, 5), preprocessor=_normalized)
    terms = make_union(tfidf(analyzer=_words_and_bigrams), characters).fit(trial.task.train["text"])
    found = _tuned_svm(trial, terms.transform(trial.rows["text"]).tocsr())
    return found | {"cpu_seconds": time.process_time() - started}


def run_teacher(trial: Trial, file: Path) -> dict[str, Any]:
    """A linear SVM on the sentence-transformer's own vectors. `file` keeps them for another trial."""
    vectors = pd.read_pickle(file) if file.exists() else {}
    if missing := sorted(set(trial.rows["text"]) - set(vectors)):
        with tempfile.TemporaryDirectory() as work:
            source = DEFAULT_TEACHER if trial.task.is_english else MULTILINGUAL_VECTORS
            teacher = Teacher(source, InlineEngine(), Path(work), {})
            vectors |= dict(zip(missing, teacher.embed(missing), strict=True))
        pd.to_pickle(vectors, file)
    return _tuned_svm(trial, normalize([vectors[text] for text in trial.rows["text"]]))


@cache
def _static_model(is_english: bool) -> Any:
    """model2vec's own distillation of the same teacher or, for Japanese, the table that sparkpool takes."""
    from model2vec import StaticModel
    from model2vec.distill import distill
    from transformers import AutoModel, AutoTokenizer

    if is_english:
        return distill(MINILM.removeprefix("hf:"))
    name = MULTILINGUAL_VECTORS.removeprefix("hf:")
    tokenizer = AutoTokenizer.from_pretrained(name).backend_tokenizer
    table = AutoModel.from_pretrained(name).get_input_embeddings().weight.detach().numpy()
    return StaticModel(table[: tokenizer.get_vocab_size()], tokenizer)


def _with_used_tokens(model: Any, texts: list[str]) -> Any:
    """The same model for these texts. Each step of training visits every row, so fewer are far quicker."""
    from model2vec import StaticModel

    used = np.unique([0, *(token for tokens in model.tokenize(texts) for token in tokens)])
    row_of = np.zeros(len(model.embedding), np.int64)
    row_of[used] = np.arange(len(used))
    return StaticModel(model.embedding[used], model.tokenizer, weights=model.weights, token_mapping=row_of)


def run_model2vec(trial: Trial) -> dict[str, Any]:
    """It trains its table and a network, and stops early by the first split's held-out rows."""
    from model2vec.train import StaticModelForClassification

    task, texts, held = trial.task, trial.rows["text"].to_numpy(), trial.splits[0].held
    labels = (trial.rows["label"].str.split(",") if task.several else trial.rows["label"]).to_numpy()
    fitted = np.setdiff1d(trial.training, held)
    known = set(np.hstack(labels[fitted]))
    judged = [row for row in held if known.issuperset(np.atleast_1d(labels[row]))]

    start = _with_used_tokens(_static_model(task.is_english), list(texts))

    def answers(weights: str | None) -> tuple[np.ndarray, np.ndarray]:
        model = StaticModelForClassification.from_static_model(model=start)
        validation = {"X_val": list(texts[judged]), "y_val": list(labels[judged]), "class_weight": weights}
        model.fit(list(texts[fitted]), list(labels[fitted]), **validation)
        found = (model.predict_proba if task.several else model.predict)(list(texts[[*held, *trial.test]]))
        if task.several:
            found = pd.DataFrame(found, columns=model.classes).reindex(columns=EMOTIONS, fill_value=0)
        return np.split(np.asarray(found), [len(held)])

    trial = Trial(task, trial.rows, trial.training, trial.splits[:1])
    tried = map(answers, [None, "balanced"] if task.by_f1 and not task.several else [None])
    own, test = max(tried, key=lambda found: trial.score(held, found[0], found[0]))
    return {"score": trial.score(trial.test, test, own)}


def split_texts(texts: Iterable[str]) -> list[str]:
    return [" ".join(_WORD.findall(_normalized(text))) for text in texts]


def fit_fasttext(rows: pd.DataFrame, epochs: int, rate: float, several: bool = False) -> Any:
    """`rows` holds texts from `split_texts`."""
    import fasttext

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        for text, labels in rows.sample(frac=1, random_state=0)[["text", "label"]].to_numpy():
            print(*(f"__label__{label}" for label in labels.split(",")), text, file=file)
        file.flush()
        options = {"wordNgrams": 2, "dim": 50, "bucket": 500_000, "loss": "ova" if several else "softmax"}
        return fasttext.train_supervised(file.name, epoch=epochs, lr=rate, thread=1, verbose=0, **options)


def run_fasttext(trial: Trial) -> dict[str, Any]:
    rows, several = trial.rows.assign(text=split_texts(trial.rows["text"])), trial.task.several

    def answers(model: Any, chosen: np.ndarray) -> np.ndarray:
        labels, chances = model.predict(list(rows["text"].iloc[chosen]), k=-1 if several else 1, threshold=-1)
        if not several:
            return np.array([found[0].removeprefix("__label__") for found in labels])
        table = pd.DataFrame([dict(zip(*each, strict=True)) for each in zip(labels, chances, strict=True)])
        return table.reindex(columns=[f"__label__{name}" for name in EMOTIONS], fill_value=0).to_numpy()

    def fit(chosen: np.ndarray, value: tuple[int, float]) -> Answer:
        return partial(answers, fit_fasttext(rows.iloc[chosen], *value, several))

    # Two hundred epochs serve only a small set.
    return trial.tuned(fit, [_FASTTEXT_GRID[: None if len(trial.training) <= _LARGE else -1]])
