"""What the steps of training hand to each other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.data.rows import Examples
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.learners.learner import Fitted
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.training.holdout import Holdout
from sparkpool.model.encoder import Encoder


@dataclass(frozen=True)
class TrainingOptions:
    """The flags of `train` that say how to learn."""

    learner: str = "svm"
    class_weights: str = "none"
    precision: float | None = None
    values: Sequence[float] = ()  # to try for the learner's parameter, in place of its own grid
    log_blend: bool = False
    classes: NamedClasses | None = None
    spread: bool = True

    def __post_init__(self) -> None:
        if self.learner not in LEARNERS:
            raise SparkpoolError(f"There is no learner {self.learner!r}. Give one of {', '.join(LEARNERS)}.")
        if self.class_weights not in ("none", "balanced"):
            raise SparkpoolError(f"class_weights is {self.class_weights!r}. Give 'none' or 'balanced'.")
        if self.regression and self.balanced:
            raise SparkpoolError(
                "Class weights are for classifiers. Leave out --class-weights for a regression."
            )
        if self.classes and self.regression:
            raise SparkpoolError("--classes is for a classifier. Leave out either it or --learner.")
        if self.classes and not self.spread:
            raise SparkpoolError(
                "The names of --classes reach the texts by spreading. Leave out either it or --no-spread."
            )
        if self.precision is not None and not 0 < self.precision < 1:
            raise SparkpoolError(
                f"--precision is a share between 0 and 1, such as 0.97, not {self.precision:g}."
            )

    @property
    def regression(self) -> bool:
        return LEARNERS[self.learner].regression

    @property
    def balanced(self) -> bool:
        return self.class_weights == "balanced"

    def check_suits(self, target: Target) -> None:
        if self.precision is not None and (not isinstance(target, Classes) or target.multilabel):
            raise SparkpoolError("--precision is for a classifier with one label per text. Leave it out.")
        if self.precision is not None and isinstance(target, Classes) and 0 in target.counts:
            raise SparkpoolError(
                "Only given labels can assure a --precision, and no row has the class "
                f"{target.names[target.counts.index(0)]!r}. Label some rows of each class, or leave it out."
            )
        if target.multilabel and self.learner != "svm":
            raise SparkpoolError("Only the svm learner takes several labels per text. Leave out --learner.")


@dataclass(frozen=True)
class Fit:
    """A learner that has been tuned and then fitted on all training rows."""

    fitted: Fitted
    facts: dict[str, Any]  # JSON for the manifest and the summary: the tuning, and how the fit ran
    held: np.ndarray  # the numbers of the rows that were held out, to calibrate on
    held_scores: np.ndarray  # their scores from fits that did not see them
    test_scores: np.ndarray = field(default_factory=lambda: np.empty(0))  # the same for `Holdout.test`
    spread_texts: pa.Array | None = None  # the unlabelled texts that it learnt from too


class TrainingSet(Protocol):
    """Labelled rows with features. Texts and stored features each have one, and differ in nothing else."""

    encoders: Sequence[Encoder]  # the models that made the features
    unit_length: bool
    keeps_test_rows: bool  # whether some rows are set aside to report a score on
    has_texts: bool  # whether `examples` hold the texts that the predictor will be given
    # The rows in memory: all training rows or a random part of them, followed by any dev rows.
    examples: Examples

    def fit(self, holdout: Holdout) -> Fit:
        """Tune on the splits of `examples`, and then fit on all training rows, in memory or not."""
