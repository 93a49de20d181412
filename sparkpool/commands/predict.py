"""`sparkpool predict`: a predictor and a corpus in, Parquet predictions out."""

from functools import partial

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import OutputSettings, setting
from sparkpool.commands.common.writing import Work, describe_written, write_corpus
from sparkpool.learning.predictor import Predictor


class PredictSettings(OutputSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")
    top: int | None = setting(None, "K", "add top_labels: the K best labels, by name")


def predicting_work(folder: str, pair_text: str | None, top: int | None = None) -> Work:
    """For `stream` too."""
    predictor = Predictor.open(folder)
    predictor.check_pairs(bool(pair_text), "--pair-text")
    predictor.answering(top)  # checks it
    recipe = {"predictor": {"fingerprint": predictor.fingerprint, "classes": predictor.classes}, "top": top}
    compute, numbers = partial(predictor.computation, top=top), predictor.input_options.given_columns
    return Work("predictions", "Predicting", predictor.encoders[0], compute, recipe, pair_text, numbers)


def predict(settings: PredictSettings, context: Context) -> Summary:
    work = predicting_work(settings.predictor, settings.pair_text, settings.top)
    return {**write_corpus(settings, context, work), "classes": work.recipe["predictor"]["classes"]}


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Predicted")
