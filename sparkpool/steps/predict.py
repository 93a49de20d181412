"""`sparkpool predict`: a predictor and a corpus in, Parquet predictions out."""

from sparkpool.learning.predictor import Predictor
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.output import describe_written, write_output
from sparkpool.steps.settings import OutputSettings, setting


class PredictSettings(OutputSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")


def predict(settings: PredictSettings, context: Context) -> Summary:
    predictor = Predictor.open(settings.predictor)
    predictor.check_pairs(bool(settings.pair_text), "--pair-text")
    summary = write_output(
        settings,
        context,
        kind="predictions",
        encoder=predictor.encoders[0],
        compute=lambda join: predictor.computation(context.runner, join),
        label="Predicting",
        recipe={
            "predictor": {"fingerprint": predictor.fingerprint, "classes": predictor.classes},
            "pair_text": settings.pair_text,
        },
        more_text=[settings.pair_text] if settings.pair_text else [],
        more_columns=predictor.reading.given_columns,
    )
    return {**summary, "classes": predictor.classes}


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Predicted")
