"""`sparkpool predict`: a predictor and a corpus in, Parquet predictions out."""

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import OutputSettings, setting
from sparkpool.commands.common.trained_text import with_trained_text
from sparkpool.commands.common.writing import describe_written, operation_options, write_corpus
from sparkpool.learning.prediction_job import predicting_operation
from sparkpool.learning.predictor import Predictor


class PredictSettings(OutputSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")
    top: int | None = setting(None, "K", "add top_labels: the K best labels, by name")
    explain: bool = setting(False, "", "add explanation: the words that did most for and against each answer")
    max_unfamiliar_share: float | None = setting(
        None, "SHARE", "publish nothing if more texts are unlike those of training (0 to 1)"
    )


def predict(settings: PredictSettings, context: Context) -> Summary:
    predictor = Predictor.open(settings.predictor)
    settings = with_trained_text(settings, predictor, context)
    operation = predicting_operation(predictor, operation_options(settings))
    return {**write_corpus(settings, context, operation), "classes": predictor.classes}


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Predicted")
