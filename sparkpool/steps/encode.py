"""`sparkpool encode`: a model and a corpus in, Parquet features out."""

from sparkpool.encoding.encoder import Encoder
from sparkpool.spark.computation import Encoding
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.output import describe_written, write_output
from sparkpool.steps.settings import OutputSettings, setting


class EncodeSettings(OutputSettings):
    model: str = setting(..., "DIR", "a model from `sparkpool fit`")


def encode(settings: EncodeSettings, context: Context) -> Summary:
    encoder = Encoder.load(settings.model)
    return write_output(
        settings,
        context,
        kind="features",
        encoder=encoder,
        compute=lambda join: Encoding(context.runner.share(encoder.file), encoder.width, join),
        label="Encoding",
    )


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Encoded")
