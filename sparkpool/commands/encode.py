"""`sparkpool encode`: a model and a corpus in, Parquet features out."""

from dataclasses import asdict
from typing import Annotated, Literal

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import AnyCase, OutputSettings, Settings, setting
from sparkpool.commands.common.writing import Work, describe_written, write_corpus
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.pairs.pairing import Pairing
from sparkpool.pipeline.computation import Computation, encoding_by, feature_column, precision_of
from sparkpool.tokens.texts import TextJoin


class FeatureSettings(Settings):
    bits: int = setting(32, "8|32", "8 rounds the features to 255 levels, in a quarter of the space")
    pair_text: str | None = setting(
        None, "COL", "a second text column: each row is then a pair of texts u, v"
    )
    pair_features: Annotated[Literal["compared", "both"], AnyCase] = setting(
        "compared", "", "a pair's features: |u - v| and (u + v) / 2, or u and v for the pair learners"
    )
    similarities: bool = setting(False, "", "add the lexical similarities of each pair, for `train --blend`")

    @property
    def pairing(self) -> Pairing | None:
        pairing = Pairing(self.pair_features, self.similarities)
        if not self.pair_text and pairing != Pairing():
            raise SparkpoolError(
                "--pair-features and --similarities are for pairs. Name the second text with --pair-text."
            )
        return pairing if self.pair_text else None


class EncodeSettings(FeatureSettings, OutputSettings):
    model: str = setting(..., "DIR", "a model from `sparkpool fit`")


def encoding_work(model: str, settings: FeatureSettings) -> Work:
    pairing, encoder = settings.pairing, Encoder.load(model)
    column = feature_column(encoder, pairing, settings.bits)

    def compute(engine: Engine, join: TextJoin) -> Computation:
        return encoding_by(encoder, engine.share(encoder.file), column, join, pairing)

    recipe = {"pairs": pairing and asdict(pairing), **precision_of(column)}
    return Work("features", "Encoding", encoder, compute, recipe, settings.pair_text)


def encode(settings: EncodeSettings, context: Context) -> Summary:
    return write_corpus(settings, context, encoding_work(settings.model, settings))


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Encoded")
