"""What a learner must offer. registry.py lists the learners."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from sparkpool.learning.data.rows import Examples, FeatureBatch


class Fitted(Protocol):
    """A dataclass whose fields are arrays, numbers, strings, fitted learners or lists of these.

    It is stored by its `kind` and its fields' names, so they are part of the predictor's format.
    """

    kind: ClassVar[str]

    def scores(self, rows: FeatureBatch) -> np.ndarray:
        """(rows, outputs). The highest score names the class; a regression's only score is its answer."""


class Learner(ABC):
    """A way to fit, with one number to tune."""

    regression: ClassVar[bool] = False
    needs_both_texts: ClassVar[bool] = False  # a pair's features must be [u, v]
    parameter: ClassVar[str]
    grid: ClassVar[Sequence[float]]
    default: ClassVar[float]  # wins ties, and serves when there are too few rows to tune

    @abstractmethod
    def fit(self, train: Examples, value: Any) -> Fitted: ...

    def try_values(self, train: Examples, held: FeatureBatch, values: Sequence[Any]) -> Iterator[np.ndarray]:
        """The scores of `held` for each of the rising `values`. `train` may lack some classes."""
        return (self.fit(train, value).scores(held) for value in values)
