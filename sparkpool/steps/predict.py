"""`sparkpool predict`: a predictor and a corpus in, Parquet predictions out."""

from sparkpool.learning.predictor import Predictor
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.settings import OutputSettings, setting
from sparkpool.steps.writing import describe_written, write_corpus


class PredictSettings(OutputSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")


def predict(settings: PredictSettings, context: Context) -> Summary:
    predictor = Predictor.open(settings.predictor)
    predictor.check_pairs(bool(settings.pair_text), "--pair-text")
    summary = write_corpus(
        settings,
        context,
        kind="predictions",
        encoder=predictor.encoders[0],
        compute=lambda join: predictor.computation(context.engine, join),
        label="Predicting",
        recipe={"predictor": {"fingerprint": predictor.fingerprint, "classes": predictor.classes}},
        pair_text=settings.pair_text,
        numbers=predictor.row_inputs.given_columns,
    )
    return {**summary, "classes": predictor.classes}


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Predicted")
