"""`sparkpool encode`: a model and a corpus in, Parquet features out."""

from typing import Annotated, Literal

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import AnyCase, OutputSettings, Settings, setting
from sparkpool.commands.common.writing import describe_written, operation_options, write_corpus
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.encoding import encoding_operation


class FeatureSettings(Settings):
    bits: int = setting(32, "8|32", "8 rounds the features to 255 levels, in a quarter of the space")
    pair_text: str | None = setting(
        None, "COL", "a second text column: each row is then a pair of texts u, v"
    )
    pair_features: Annotated[Literal["compared", "both"], AnyCase] = setting(
        "compared", "", "a pair's features: |u - v| and (u + v) / 2, or u and v for the pair learners"
    )
    similarities: bool = setting(False, "", "add the lexical similarities of each pair, for `train --blend`")


class EncodeSettings(FeatureSettings, OutputSettings):
    model: str = setting(..., "DIR", "a model from `sparkpool fit`, or a predictor")


def encode(settings: EncodeSettings, context: Context) -> Summary:
    options = operation_options(settings)
    return write_corpus(settings, context, encoding_operation(Encoder.load(settings.model), options))


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Encoded")
