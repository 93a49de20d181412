"""Choosing hyperparameters by their score on held-out rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from sparkpool.learning.training.holdout import Fold
from sparkpool.progress import advance

MIN_GAIN = 1e-3  # A smaller gain may only come from a fit that has not quite converged.
_FACTOR, _MAX_STEPS = 3.0, 4

# Fits on a split's `fitted` rows with each value in turn, and gives the scores of its `held` rows.
TryValues = Callable[[Fold, Sequence[Any]], Iterable[np.ndarray]]


class Search:
    """Cross-validates values of a hyperparameter, and remembers how well each one did."""

    def __init__(
        self,
        splits: Sequence[Fold],
        try_values: TryValues,
        judge: Callable[[np.ndarray, np.ndarray], float],
        outputs: int,
        step: str = "Tuning",
    ) -> None:
        """`judge` gets the numbers of the held-out rows and their scores. A higher result is better."""
        self.splits, self._try_values, self._judge = splits, try_values, judge
        self._outputs, self._step, self._fits = outputs, step, 0
        self.held = np.concatenate([np.empty(0, int), *(split.held for split in splits)])
        self.results: dict[Any, float] = {}

    def held_scores(self, values: Sequence[Any]) -> list[np.ndarray]:
        """For each value, the scores of the rows `held`, each from the fit that left it out."""
        by_split = []
        for split in self.splits:
            advance(self._step, self._fits)
            by_split.append(list(self._try_values(split, values)))
            self._fits += len(values)
        if not by_split:
            return [np.empty((0, self._outputs)) for _ in values]
        return [np.concatenate(scores) for scores in zip(*by_split, strict=True)]

    def judge(self, scores: np.ndarray) -> float:
        return self._judge(self.held, scores) if len(self.held) else 0.0

    def result(self, value: Any) -> float:
        if value not in self.results:
            self.results[value] = self.judge(self.held_scores([value])[0])
        return self.results[value]

    def best_of_grid(self, values: Sequence[float], default: float) -> tuple[float, np.ndarray]:
        """The best of the rising `values`, and its held-out scores. The nearest to `default` wins a tie."""
        scores = dict(zip(values, self.held_scores(values), strict=True))
        self.results |= {value: self.judge(own) for value, own in scores.items()}
        best = max(values, key=lambda value: (self.results[value], -abs(np.log(value / default))))
        return best, scores[best]

    def best_near(self, start: tuple[float, ...]) -> tuple[float, ...]:
        """Coordinate search over several positive numbers, for which a grid would be too large.

        First all of them together, and then each alone, are multiplied or divided by _FACTOR for as long
        as that improves the result.
        """

        def value_at(steps: np.ndarray) -> tuple[float, ...]:
            return tuple((start * _FACTOR**steps).tolist())

        def improves(old: np.ndarray, new: np.ndarray) -> bool:
            in_range = np.abs(new).max() <= _MAX_STEPS
            return in_range and self.result(value_at(old)) + MIN_GAIN < self.result(value_at(new))

        best = np.zeros(len(start), int)
        for direction in (np.ones_like(best), *np.eye(len(best), dtype=int)):
            for step in (direction, -direction):
                before = best
                while improves(best, best + step):
                    best = best + step
                if best is not before:
                    break
        return value_at(best)

    def finish(self) -> None:
        """Tell the progress display that this step is done."""
        advance(self._step, self._fits, self._fits)
