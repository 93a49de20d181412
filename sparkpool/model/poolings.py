"""The poolings, by name. Each turns transformed word vectors into the embedding table's rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.distributions import GeneralizedGaussians, fit_gaussian, fit_generalized_gaussian
from sparkpool.stats.transforms import Transform


@dataclass(frozen=True, eq=False)
class FittedPooling:
    rows_of: Callable[[np.ndarray], np.ndarray]  # maps transformed vectors to rows, before weighting
    exponents: np.ndarray | None = None  # a Fisher vector's power normalisation; None for a mean
    facts: dict[str, Any] = field(default_factory=dict)  # for the manifest


def _mean(vectors: SharedMatrix, transform: Transform) -> FittedPooling:
    return FittedPooling(lambda rows: rows)


def _fisher(fitted: GeneralizedGaussians, **facts: Any) -> FittedPooling:
    """Fisher-vector pooling. Both features of a coordinate with shape p get the exponent 1 / p."""
    return FittedPooling(fitted.fisher_rows, np.tile(1 / fitted.shape, 2).astype(np.float32), facts)


def _gaussian(vectors: SharedMatrix, transform: Transform) -> FittedPooling:
    return _fisher(fit_gaussian(vectors, transform))


def _generalized_gaussian(vectors: SharedMatrix, transform: Transform) -> FittedPooling:
    fitted = fit_generalized_gaussian(vectors, transform)
    return _fisher(fitted, shapes=fitted.shape.tolist())


POOLINGS: dict[str, Callable[[SharedMatrix, Transform], FittedPooling]] = {
    "mean": _mean,
    "gaussian-fv": _gaussian,
    "ggd-fv": _generalized_gaussian,
}
