"""`sparkpool encode`: a model and a corpus in, Parquet features out."""

from dataclasses import asdict
from typing import Annotated, Literal

from sparkpool.errors import SparkpoolError
from sparkpool.model.encoder import Encoder
from sparkpool.output.computation import encoding_by
from sparkpool.pairs.pairing import Pairing
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.settings import AnyCase, OutputSettings, setting
from sparkpool.steps.writing import describe_written, write_corpus


class EncodeSettings(OutputSettings):
    model: str = setting(..., "DIR", "a model from `sparkpool fit`")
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


def encode(settings: EncodeSettings, context: Context) -> Summary:
    pairing, encoder = settings.pairing, Encoder.load(settings.model)
    return write_corpus(
        settings,
        context,
        kind="features",
        encoder=encoder,
        compute=lambda join: encoding_by(encoder, context.engine.share(encoder.file), join, pairing),
        label="Encoding",
        recipe={"pairs": pairing and asdict(pairing)},
        pair_text=settings.pair_text,
    )


def describe(summary: Summary) -> list[str]:
    return describe_written(summary, "Encoded")
