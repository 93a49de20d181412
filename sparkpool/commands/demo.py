"""`sparkpool demo`: fit, encode, train and evaluate, on the docstrings of the installed libraries."""

import csv
import zlib
from pathlib import Path
from typing import Any

from sparkpool.commands import encode, evaluate, fit, train
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings, setting
from sparkpool.learning.data.row_filters import rows_where
from sparkpool.sources.demo_corpus import labelled_paragraphs
from sparkpool.store.location import storage_errors

MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


class DemoSettings(Settings):
    folder: str = setting("out/demo", "DIR", "a local folder for the corpus and all results")
    vectors: str = setting(MINILM, "SOURCE", "word vectors: a path, a URI or hf:ORG/NAME")
    overwrite: bool = setting(False, "", "replace the results of a demo with other vectors")


def demo(settings: DemoSettings, context: Context) -> Summary:
    folder = Path(settings.folder)
    corpus = folder / "docstrings.csv"
    if not corpus.exists():
        _write_corpus(corpus)
    model, features, predictor, report = (
        str(folder / name) for name in ("model", "features", "predictor", "report")
    )
    shared: dict[str, Any] = {"model": model, "overwrite": settings.overwrite}
    fitting = fit.FitSettings(vectors=settings.vectors, input=str(corpus), **shared)
    encoding = encode.EncodeSettings(
        input=str(corpus), output=features, keep=["library", "split", "text"], **shared
    )
    training = train.TrainSettings(features=[features], label="library", predictor=predictor, **shared)
    evaluation = evaluate.EvaluateSettings(features=[features], predictor=predictor, report=report)
    return {
        "fit": fit.fit(fitting, context),
        "encode": encode.encode(encoding, context),
        "train": train.train(training, context, rows_where("split", "train")),
        "evaluate": evaluate.evaluate(evaluation, context, rows_where("split", "test")),
    }


def _write_corpus(file: Path) -> None:
    """A fifth of the rows, chosen by their text, are marked for testing."""
    draft = file.with_suffix(".tmp")
    with storage_errors(f"write to {file.parent}"):
        file.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(["library", "split", "text"])
            for text, library in labelled_paragraphs().items():
                writer.writerow([library, "train" if zlib.crc32(text.encode()) % 5 else "test", text])
        draft.replace(file)


def describe(summary: Summary) -> list[str]:
    return [
        *fit.describe(summary["fit"]),
        *encode.describe({**summary["encode"], "ran_on": summary["ran_on"]}),
        *train.describe(summary["train"]),
        *evaluate.describe(summary["evaluate"]),
    ]
