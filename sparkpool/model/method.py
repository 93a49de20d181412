"""Methods, with names such as "sif" or "idf+pca+mean": weighting+transform+pooling."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.distributions import GeneralizedGaussians, fit_gaussian, fit_generalized_gaussian
from sparkpool.stats.transforms import Transform


@dataclass(frozen=True, eq=False)
class FittedPooling:
    rows_of: Callable[[np.ndarray], np.ndarray]  # maps transformed vectors to rows, before weighting
    exponents: np.ndarray | None = None  # a Fisher vector's power normalisation; None for a mean
    facts: dict[str, Any] = field(default_factory=dict)  # for the manifest


def _fisher(fitted: GeneralizedGaussians, **facts: Any) -> FittedPooling:
    """Fisher-vector pooling. Both features of a coordinate with shape p get the exponent 1 / p."""
    return FittedPooling(fitted.fisher_rows, np.tile(1 / fitted.shape, 2).astype(np.float32), facts)


def _generalized_gaussian(vectors: SharedMatrix, transform: Transform) -> FittedPooling:
    fitted = fit_generalized_gaussian(vectors, transform)
    return _fisher(fitted, shapes=fitted.shape.tolist())


# A pooling turns transformed word vectors into the embedding table's rows.
POOLINGS: dict[str, Callable[[SharedMatrix, Transform], FittedPooling]] = {
    "mean": lambda vectors, transform: FittedPooling(lambda rows: rows),
    "gaussian-fv": lambda vectors, transform: _fisher(fit_gaussian(vectors, transform)),
    "ggd-fv": _generalized_gaussian,
}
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
