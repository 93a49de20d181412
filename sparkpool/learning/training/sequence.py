"""From a data set to a fitted learner, in memory or in passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from sparkpool.engine.interface import Engine, State
from sparkpool.errors import SparkpoolError
from sparkpool.learning.confidence import Calibration, calibrate
from sparkpool.learning.data.dataset import Budget, Dataset, count_unlabelled
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.rows import KEY, Examples, FeatureBatch
from sparkpool.learning.data.targets import (
    Classes,
    Target,
    check_precision,
    survey_classes,
    survey_numbers,
    survey_ranks,
)
from sparkpool.learning.learners.blend import fit_blend
from sparkpool.learning.learners.learner import Fitted, Learner, ScalableLearner
from sparkpool.learning.learners.linear import Svm
from sparkpool.learning.learners.stacking import fit_stack
from sparkpool.learning.training.tuning import UNSEEN, Tuner
from sparkpool.progress import advance

SAMPLE_BYTES = 96 << 20
_LABEL_BYTES = 16


@dataclass(frozen=True)
class Trained:
    fitted: Fitted
    target: Target
    input_options: InputOptions
    facts: dict[str, Any]  # JSON: row counts, the engine and the tuning
    calibration: Calibration | None


def train_learner(
    data: Dataset,
    learner: Learner,
    budget: Budget,
    *,
    values: Sequence[Any] = (),
    dev: Dataset | None = None,
    balanced: bool = False,
    log_blend: bool = False,
    precision: float | None = None,
) -> Trained:
    """Tune among `values`, or the learner's own, and then fit on all labelled rows of `data`."""
    if learner.regression and balanced:
        raise SparkpoolError("Class weights are for classifiers. Leave out --class-weights for a regression.")
    surveyor = data.engine(budget, data.rows * _LABEL_BYTES)
    target: Target
    if data.input_options.group:
        target = survey_ranks(data, surveyor, 1 if learner.regression else 2, balanced)
    else:
        target = (
            survey_numbers(data, surveyor) if learner.regression else survey_classes(data, surveyor, balanced)
        )
    check_precision(precision, target)
    if isinstance(target, Classes) and target.several and not isinstance(learner, Svm):
        raise SparkpoolError("Several labels a text need the svm learner. Leave out --learner.")
    unlabelled = count_unlabelled(data.rows, target.rows)
    # Beside the longer sparse features the best C is smaller, and a large one converges slowly.
    grid = learner.grid[:4] if data.input_options.tfidf else learner.grid
    tuner = Tuner(target, learner, sorted(set(values)) or grid)
    held = None
    if dev:
        surveyor = dev.engine(budget, dev.rows * _LABEL_BYTES)
        rows = dev.fold(surveyor, [], FeatureBatch.count, features=False).rows
        held = target.examples(_sample(dev, dev.engine(budget, dev.size(rows)), rows))
    facts: dict[str, Any] = {"rows": target.rows, "unlabelled_rows": unlabelled, "engine": "memory"}

    fitted: Fitted
    if data.input_options.blend:
        train = target.examples(data.load([], target.rows))
        fitted, tuning = fit_blend(tuner, train, held, data.widths, log_blend)
    elif len(data.widths) > 1:
        fitted, tuning = fit_stack(tuner, target.examples(data.load([], target.rows)), held, data.widths)
    elif isinstance(learner, ScalableLearner) and data.size(target.rows) > budget.memory:
        passes = _DatasetPasses(data, target, data.engine(budget, data.size(target.rows)))
        sample = target.examples(_sample(data, passes.engine, target.rows))
        tuning = tuner.tune(sample, held)
        fitted = learner.fit_in_passes(passes, sample, tuning["value"])
        advance("Training passes", passes.count, passes.count)
        facts |= {"engine": "passes", "passes": passes.count, "sample_rows": len(sample)}
    else:
        train = target.examples(data.load([], target.rows))
        tuning = tuner.tune(train, held)
        advance("Training", 0, 1)
        fitted = learner.fit(train, tuning["value"])
        advance("Training", 1, 1)
    unseen = tuning.pop(UNSEEN, None)
    calibration = calibrate(unseen[0], unseen[1], precision) if isinstance(target, Classes) else None
    return Trained(fitted, target, data.input_options, {**facts, "tuning": tuning}, calibration)


@dataclass
class _DatasetPasses:
    data: Dataset
    target: Target
    engine: Engine
    count: int = 0

    def __call__(self, task: Callable[[Examples], State]) -> State:
        advance("Training passes", self.count)
        self.count += 1
        return self.data.fold(self.engine, [], partial(_on_examples, self.target, task))


def _on_examples(target: Target, task: Callable[[Examples], State], rows: FeatureBatch) -> State:
    return task(target.examples(rows))


@dataclass(frozen=True)
class _Drawn:
    blocks: list[FeatureBatch]

    def merge(self, other: "_Drawn") -> "_Drawn":
        return _Drawn(self.blocks + other.blocks)


def _draw(share: float, rows: FeatureBatch) -> _Drawn:
    """The high bits of a row's draw decide this, and the low bits its fold."""
    drawn = rows.take(rows.draws() <= share * 2.0**64)
    return _Drawn([drawn] if len(drawn) else [])


def _sample(data: Dataset, engine: Engine, rows: int) -> FeatureBatch:
    """About SAMPLE_BYTES of the `rows` rows; the same ones however the files are cut."""
    share = min(1.0, SAMPLE_BYTES / data.size(rows))
    blocks = data.fold(engine, [KEY], partial(_draw, share), "Drawing a sample").blocks
    if not blocks:
        raise SparkpoolError(
            f"The rows of {data} have too few different keys to sample. Encode with a unique --id."
        )
    return FeatureBatch.join(blocks, sum(map(len, blocks)), sum(data.widths))
