"""sparkpool's own commands, run in this process. All that they make is kept for the next run."""

import hashlib
import json
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from sparkpool.commands import encode, evaluate, fit, train
from sparkpool.commands.common.context import Context
from sparkpool.errors import SparkpoolError

Result = dict[str, Any]  # the summary of `evaluate`, and the "tuning" of `train`
Corpora = Mapping[str, Path]  # train and test, and perhaps dev

_MEMORY_MB = 1024


def _name(*parts: Any, **settings: Any) -> str:
    """Readable, and different for any other settings."""
    digest = hashlib.sha256(repr(sorted(settings.items())).encode()).hexdigest()
    return "-".join([*map(str, parts), *([digest[:8]] if settings else [])])


@dataclass(frozen=True)
class Model:
    method: str
    settings: dict[str, Any]  # of `sparkpool fit`

    @classmethod
    def of(cls, method: str, **settings: Any) -> "Model":
        return cls(method, settings)


@dataclass
class Lab:
    data: Path
    vectors: str
    subword_vectors: str
    work: Path
    context: Context

    def __post_init__(self) -> None:
        self.data, self.work = self.data.absolute(), self.work.absolute()
        sources = [str(self.data), self.vectors]
        if self.remember("sources", lambda: sources) != sources:
            raise SparkpoolError(
                f"{self.work} holds results for other --data or --vectors. Choose a new --work."
            )

    def _place(self, kind: str, name: str) -> Path:
        (self.work / kind).mkdir(parents=True, exist_ok=True)
        return self.work / kind / name

    def remember(self, name: str, compute: Callable[[], Any]) -> Any:
        file = self._place("results", f"{name}.json")
        if not file.exists():
            print(f"Working on {name}", file=sys.stderr, flush=True)
            file.write_text(json.dumps(compute()))
        return json.loads(file.read_text())

    def corpus(self, name: str, frame: pd.DataFrame) -> Path:
        """Named by its content, so that results are never reused for other rows."""
        content = int(pd.util.hash_pandas_object(frame).sum())
        file = self._place("corpora", _name(name.replace(" ", "-"), content=content) + ".parquet")
        if not file.exists():
            frame.assign(id=range(len(frame))).to_parquet(
                staged := file.with_suffix(".part"), row_group_size=50_000
            )
            staged.rename(file)
        return file

    def model(self, model: Model) -> Path:
        folder = self._place("models", _name(model.method, **model.settings))
        if not folder.exists():
            settings = {"vectors": self.vectors, "method": model.method, **model.settings}
            fit.fit(fit.FitSettings(model=str(folder), **settings), self.context)
        return folder

    def features(self, model: Model, corpus: Path, **settings: Any) -> str:
        fitted = self.model(model)
        folder = self._place("features", _name(fitted.name, corpus.stem, **settings))
        if not folder.exists():
            paths = {"model": str(fitted), "input": str(corpus), "output": str(folder)}
            encode.encode(encode.EncodeSettings(id="id", **paths, **settings), self.context)
        return str(folder)

    def experiment(
        self,
        models: Sequence[Model],
        corpora: Corpora,
        encoding: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Result:
        """Fit, encode, train with `settings`, and evaluate. Several models are stacked."""

        def compute() -> Result:
            folders = {
                split: [self.features(model, corpus, **(encoding or {})) for model in models]
                for split, corpus in corpora.items()
            }
            shared = {"predictor": str(self.work / "predictor"), "memory": _MEMORY_MB}
            own = {"label": "label", "stack": len(models) > 1, "overwrite": True, **shared, **settings}
            training = train.TrainSettings(features=folders["train"], dev=folders.get("dev", []), **own)
            tuning = train.train(training, self.context)["tuning"]
            scores = evaluate.evaluate(
                evaluate.EvaluateSettings(features=folders["test"], **shared), self.context
            )
            shutil.rmtree(self.work / "predictor")  # it holds a copy of each model
            return {**scores, "tuning": tuning}

        title = (corpora["train"].stem, *(model.method for model in models), settings.get("learner", "svm"))
        return self.remember(
            _name(*title, models=models, corpora=corpora, encoding=encoding, **settings), compute
        )


def best_tuned(results: Sequence[Result]) -> Result:
    """The one that did best on the rows that it was tuned on, which are never test rows."""
    return max(results, key=lambda result: result["tuning"]["score"])


def number(value: float, percent: bool = False) -> str:
    return f"{100 * value:.1f}" if percent else f"{value:.3f}".removeprefix("0")


def cell(result: Result, measure: str, percent: bool = False) -> str:
    """A figure, and half the width of its 95% bootstrap interval."""
    low, high = result[f"{measure}_interval"]
    return f"{number(result[measure], percent)} ±{number((high - low) / 2, percent)}"


def markdown(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    padded = ([*row, *[""] * (len(head) - len(row))] for row in (head, ["---"] * len(head), *rows))
    return "".join(f"| {' | '.join(row)} |\n" for row in padded)
