"""Parsing the name of a method, such as "sif" or "idf+pca+mean": weighting+transform+pooling."""

from dataclasses import dataclass

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.model.poolings import POOLINGS

WEIGHTINGS = ("sif", "idf")
TRANSFORMS = ("scale", "pca", "ica", "zipf")

_GRAMMAR = (
    f"A method joins, with '+' and in this order, a weighting ({', '.join(WEIGHTINGS)}), a transform "
    f"({', '.join(TRANSFORMS)}) and a pooling ({', '.join(POOLINGS)}); each may be left out."
)


@dataclass(frozen=True)
class Method:
    weighting: str | None
    transform: str | None
    pooling: str

    @classmethod
    def parse(cls, text: str) -> "Method":
        parts = [part.strip().lower() for part in text.split("+")]
        known = [*WEIGHTINGS, *TRANSFORMS, *POOLINGS]
        for part in parts:
            if part not in known:
                raise SparkpoolError(
                    f"The method has an unknown part {part!r}.{did_you_mean(part, known)} {_GRAMMAR}"
                )
        weighting, transform, pooling = (
            parts.pop(0) if parts and parts[0] in choices else None
            for choices in (WEIGHTINGS, TRANSFORMS, POOLINGS)
        )
        if parts:
            raise SparkpoolError(f"In the method {text!r}, {parts[0]!r} is out of place. {_GRAMMAR}")
        return cls(weighting, transform, pooling or "mean")

    def __str__(self) -> str:
        """The canonical name, which manifests store."""
        pooling = None if self.pooling == "mean" and self.weighting else self.pooling
        return "+".join(part for part in (self.weighting, self.transform, pooling) if part)
