"""Training on the features that `encode` stored, with any learner."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from sparkpool.columns import FEATURES
from sparkpool.learning.data.labelled_features import DESCRIBING, LabelledFeatures
from sparkpool.learning.data.rows import Examples, FeatureBatch
from sparkpool.learning.data.targets import Classes, Ranks, Target
from sparkpool.learning.learners.ensembles import Blend, Stack, blend_inputs, split_by_model, standardised
from sparkpool.learning.learners.lbfgs import Gradient
from sparkpool.learning.learners.learner import Fitted, Learner
from sparkpool.learning.learners.linear import LinearLearner, Ridge, Svm
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.training.holdout import Fold, Holdout, with_copies_together, with_dev_rows
from sparkpool.learning.training.search import Search
from sparkpool.learning.training.steps import Fit, TrainingOptions
from sparkpool.model.encoder import Encoder
from sparkpool.progress import advance

_ENOUGH_TO_TUNE = 7500  # held-out rows; they measure an accuracy to about .005
_BLEND_GRID: Sequence[float] = (1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.03, 0.1, 0.3, 1.0)
# In a blend the other numbers get a standard deviation of 1. A larger one regularises the scores less.
_SCORE_DEVIATION = 3


class StoredFeatures:
    """A `TrainingSet`. Past the memory budget a linear learner holds only a sample, and fits in passes."""

    keeps_test_rows = False

    def __init__(
        self,
        data: LabelledFeatures,
        encoders: Sequence[Encoder],
        options: TrainingOptions,
        target: Target,
        dev: FeatureBatch | None,
    ) -> None:
        self.encoders, self.unit_length = encoders, data.unit_length
        self.has_texts = data.has_texts
        self._data, self._options, self._target = data, options, target
        self._learner = LEARNERS[options.learner]()
        self._is_ensemble = bool(data.input_options.blend) or len(data.widths) > 1
        self._passes = None
        can_use_passes = isinstance(self._learner, LinearLearner) and not self._is_ensemble
        if can_use_passes and data.size(target.rows) > data.budget.bytes:
            self._passes = _DataPasses(data, target)
        rows = data.tuning_sample() if self._passes else data.load(target.rows, DESCRIBING).with_hashes()
        if not isinstance(target, Ranks):
            rows, dev = with_copies_together(rows), dev and with_copies_together(dev)
        self.examples = target.examples(with_dev_rows(rows, dev, target.mean_weight))

    def fit(self, holdout: Holdout) -> Fit:
        # Beside the longer sparse features the best C is smaller, and a large one converges slowly.
        grid = self._learner.grid[:4] if self._data.input_options.tfidf else self._learner.grid
        tuner = _Tuner(self._target, self._learner, sorted(set(self._options.values)) or grid, holdout)
        if self._is_ensemble:
            return self._fit_ensemble(tuner)
        return tuner.fit(self.examples, self._passes)

    def _fit_ensemble(self, tuner: "_Tuner") -> Fit:
        """Fit the learner for each model, and then a linear combiner on their out-of-fold scores."""
        examples, widths, holdout = self.examples, self._data.widths, tuner.holdout
        members, scores = [], []
        for rows in split_by_model(examples.rows, widths):
            member, own_scores = tuner.fit_member(replace(examples, rows=rows))
            members.append(member)
            scores.append(own_scores)
        fitted, member_scores = [member.fitted for member in members], np.hstack(scores)

        build: Callable[..., Stack] = Stack
        if self._data.input_options.blend:
            inputs = blend_inputs(member_scores, examples.rows, self._options.log_blend)
            means, scales = _blend_scaling(inputs[holdout.training], member_scores.shape[1])
            examples = examples.with_features(standardised(inputs, means, scales))
            examples = _centred_by_group(examples) if isinstance(self._target, Ranks) else examples
            combiner = Svm() if isinstance(self._target, Classes) else Ridge()
            build = partial(Blend, logarithmic=self._options.log_blend, means=means, scales=scales)
            grid = _BLEND_GRID
        else:
            combiner = Ridge() if self._learner.regression else Svm()
            examples, grid = examples.with_features(member_scores), combiner.grid

        fit = _Tuner(self._target, combiner, grid, holdout).fit(examples)
        tuning = fit.facts["tuning"] | {"members": [member.facts["tuning"] for member in members]}
        return replace(fit, fitted=build(fitted, widths, fit.fitted), facts=fit.facts | {"tuning": tuning})


def _blend_scaling(inputs: np.ndarray, score_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the scale of each column, ignoring missing numbers."""
    import pandas as pd

    frame = pd.DataFrame(inputs)
    scales = np.where(frame.max() > frame.min(), frame.std(), np.inf)  # A constant column becomes 0.
    scales[:score_columns] /= _SCORE_DEVIATION
    return frame.mean().fillna(0).to_numpy(), scales


def _centred_by_group(examples: Examples) -> Examples:
    """Examples for a ranking regression. Only differences within a group affect its order."""
    import pandas as pd

    features = examples.rows.features
    features = features - pd.DataFrame(features).groupby(examples.rows.hashes()).transform("mean").to_numpy()
    examples = replace(examples, targets=examples.targets.astype(np.float64), outputs=1)
    return examples.with_features(np.ascontiguousarray(features, np.float32))


@dataclass(frozen=True)
class _Tuner:
    """Chooses among the rising `values` of a learner's one parameter, and fits with the best."""

    target: Target
    learner: Learner
    values: Sequence[Any]
    holdout: Holdout

    def fit(
        self, examples: Examples, passes: "_DataPasses | None" = None, enough: int = _ENOUGH_TO_TUNE
    ) -> Fit:
        # With only one value there is nothing to tune, but a classifier still needs scores to calibrate on.
        needs_scores = len(self.values) > 1 or isinstance(self.target, Classes)
        search = self._search(examples, self.holdout.splits(enough) if needs_scores else [])
        value, held_scores = search.best_of_grid(self.values, self.learner.default)
        search.finish()
        facts: dict[str, Any] = {"engine": "memory", "tuning": self._record(search, value)}
        train = examples.take(self.holdout.training)
        if passes and isinstance(self.learner, LinearLearner):
            fitted: Fitted = self.learner.fit(train, value, passes)
            advance("Training passes", passes.count, passes.count)
            facts |= {"engine": "passes", "passes": passes.count, "sample_rows": len(train)}
        else:
            advance("Training", 0, 1)
            fitted = self.learner.fit(train, value)
            advance("Training", 1, 1)
        return Fit(fitted, facts, search.held, held_scores)

    def fit_member(self, examples: Examples) -> tuple[Fit, np.ndarray]:
        """As `fit`, and also the scores of every row from a fit that did not see it."""
        fit = self.fit(examples, enough=len(examples))
        scores = np.zeros((len(examples), examples.outputs), np.float32)
        scores[fit.held] = fit.held_scores
        if dev := self.holdout.dev:
            scores[dev.held] = fit.fitted.scores(examples.rows.take(dev.held))
        if dev or not len(fit.held):  # Tuning did not go through the folds.
            search = self._search(examples, self.holdout.folds)
            scores[search.held] = search.held_scores([fit.facts["tuning"]["value"]])[0]
        return fit, scores

    def _search(self, examples: Examples, splits: Sequence[Fold]) -> Search:
        def try_values(split: Fold, values: Sequence[Any]) -> Iterator[np.ndarray]:
            train, held = examples.take(split.fitted), examples.rows.take(split.held)
            return self.learner.try_values(train, held, values)

        unread = examples.with_features(examples.rows.features[:, :0])  # Judging need not copy features.

        def judge(held: np.ndarray, scores: np.ndarray) -> float:
            return self.target.score(unread.take(held), scores)

        return Search(splits, try_values, judge, examples.outputs, f"Tuning {self.learner.parameter}")

    def _record(self, search: Search, value: Any) -> dict[str, Any]:
        """The `tuning` of the manifest and the summary."""
        has_choice = len(self.values) > 1
        rows = len(search.held) if has_choice else 0
        return {
            "parameter": self.learner.parameter,
            "value": value,
            "measure": self.target.measure,
            "score": search.results[value] if rows else None,
            "on": self.holdout.source if has_choice else None,
            "rows": rows,
            "curve": [{"value": tried, "score": score} for tried, score in search.results.items() if rows],
        }


@dataclass
class _DataPasses:
    """The `Passes` over all labelled rows, which it counts."""

    data: LabelledFeatures
    target: Target
    count: int = 0

    def __call__(self, task: Callable[[Examples], Gradient]) -> Gradient:
        advance("Training passes", self.count)
        self.count += 1
        return self.data.scan([FEATURES], partial(_on_examples, self.target, task)).state


def _on_examples(target: Target, task: Callable[[Examples], Gradient], rows: FeatureBatch) -> Gradient:
    return task(target.examples(rows))
