"""Training and evaluating on a DataFrame. Its rows stay on the cluster, but for one block at a time."""

import html
from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.text_rows import LabelledTexts
from sparkpool.learning.evaluation.evaluating import Evaluation, evaluate_on_texts
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.text_training import TableOptions, train_from_text
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import as_list
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import FrameSource
from sparkpool.spark.predicting import opened
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin


def train(
    df: DataFrame,
    text: str | Sequence[str] = "text",
    label: str = "label",
    model: Encoder | PathLike | None = None,
    *,
    vectors: PathLike | None = None,
    teacher: PathLike | None = None,
    teacher_column: str | None = None,
    teacher_rows: int | None = None,
    dev: DataFrame | None = None,
    weight: str | None = None,
    class_weights: str = "none",
    precision: float | None = None,
    label_separator: str | None = None,
    exact_labels: bool = False,
) -> Predictor:
    """What `sparkpool train --input` makes, whose flags the keywords are. Keep it with `save`."""
    if class_weights not in ("none", "balanced"):
        raise SparkpoolError(f"class_weights is {class_weights!r}, but must be none or balanced.")
    if model is not None and (vectors or teacher or teacher_column):
        raise SparkpoolError("model= brings its own table. Leave out either it, or vectors= and the teacher.")
    encoder = model if model is None or isinstance(model, Encoder) else Encoder.load(model)
    vectors, teacher = (str(path) if path else None for path in (vectors, teacher))
    table = TableOptions(encoder, vectors, teacher, teacher_column, teacher_rows)
    columns = ColumnChoice(as_list(text))
    reading: dict[str, Any] = {"exact_labels": exact_labels, "label_separator": label_separator}
    return train_from_text(
        _labelled(df, columns, label, InputOptions(**reading, weight=weight), teacher_column),
        table,
        dev=None if dev is None else _labelled(dev, columns, label, InputOptions(**reading)),
        balanced=class_weights == "balanced",
        precision=precision,
    )


class Figures(dict[str, Any]):
    """Those of `sparkpool evaluate --json`. A notebook shows them as the report."""

    def __init__(self, predictor: Predictor, evaluation: Evaluation) -> None:
        super().__init__(evaluation.metrics)
        self._predictor, self._evaluation = predictor, evaluation

    def to_html(self) -> str:
        from sparkpool.learning.evaluation.report import render_report

        return render_report(self._predictor, self._evaluation, ["a DataFrame"])

    def _repr_html_(self) -> str:
        """In a frame, so that the report's styles leave the notebook's alone."""
        page, style = html.escape(self.to_html()), "width:100%;height:48em;border:0"
        return f'<iframe sandbox title="Report" srcdoc="{page}" style="{style}"></iframe>'


def evaluate(
    df: DataFrame,
    predictor: Predictor | PathLike,
    text: str | Sequence[str] = "text",
    label: str | None = None,
    *,
    id: str | None = None,
    pair_text: str | None = None,
) -> Figures:
    """Score a predictor on labelled rows. `label` is by default the column that it was trained on."""
    predictor = opened(predictor)
    predictor.check_pairs(pair_text is not None, "pair_text")
    columns = ColumnChoice(as_list(text), id, None, pair_text, predictor.input_options.given_columns)
    rows = _labelled(df, columns, label or predictor.label, predictor.input_options)
    return Figures(predictor, evaluate_on_texts(predictor, rows))


def _labelled(
    df: DataFrame, columns: ColumnChoice, label: str, input_options: InputOptions, also: str | None = None
) -> LabelledTexts:
    if df.isStreaming:
        raise SparkpoolError("train and evaluate need a batch DataFrame. To score a stream, use predict.")
    wanted = [*columns.needed, *filter(None, [label, input_options.group, input_options.weight, also])]
    source = FrameSource(df, SparkEngine(df.sparkSession), wanted)
    return LabelledTexts(source, columns, TextJoin(), label, input_options)
