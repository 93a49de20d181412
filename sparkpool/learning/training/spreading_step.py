"""When training spreads labels to unlabelled rows, and what it says when it does not."""

from dataclasses import dataclass, replace

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import TEXT, Examples
from sparkpool.learning.data.targets import Classes, Target
from sparkpool.learning.training.holdout import Holdout
from sparkpool.learning.training.spread_fit import SpreadFit
from sparkpool.learning.training.steps import Fit, TrainingOptions
from sparkpool.learning.training.unlabelled_sample import UnlabelledSample
from sparkpool.model.encoder import Encoder
from sparkpool.model.lesson import Lesson
from sparkpool.tokens.grams import Grams

MAX_LABELS = 5000  # The teacher must read these rows too, and more labels gain little.
MIN_TEXTS = 100


@dataclass(frozen=True)
class Spreading:
    """Creating it refuses classes that cannot be learnt, so that no table is taught in vain."""

    data: LabelledTexts
    options: TrainingOptions
    target: Target
    unlabelled_rows: int

    def __post_init__(self) -> None:
        self._refuse_if_needed(self._obstacle(self.unlabelled_rows))

    @property
    def classes_without_labels(self) -> list[str]:
        if not isinstance(target := self.target, Classes):
            return []
        return [name for name, count in zip(target.names, target.counts, strict=True) if not count]

    def run(
        self,
        plain: Fit | None,
        encoder: Encoder,
        lesson: Lesson | None,
        vocabulary: Grams,
        given: Examples,
        holdout: Holdout,
    ) -> Fit:
        """`plain` is the fit on the given labels alone, which there is unless a class has none."""
        target, options = self.target, self.options
        is_wanted = options.classes or (options.spread and self.unlabelled_rows)
        if not is_wanted or not isinstance(target, Classes) or target.multilabel:
            assert plain
            return plain
        obstacle = self._obstacle(self.unlabelled_rows)
        if len(holdout.training) < target.rows:
            obstacle = obstacle or "the labelled texts are too long to be held in memory together"
        if not (lesson or options.classes):
            obstacle = obstacle or "no teacher is in use"
        if not obstacle:
            sample = UnlabelledSample(self.data, given.rows.columns[TEXT], encoder, lesson)
            if not (obstacle := self._obstacle(len(sample.texts))):
                fit = SpreadFit(options.learner, target, vocabulary, given, holdout, sample, options.classes)
                return fit.run(plain)
        self._refuse_if_needed(obstacle)
        assert plain
        return replace(plain, facts=plain.facts | {"spreading": {"kept": False, "reason": obstacle}})

    def _obstacle(self, unlabelled_texts: int) -> str | None:
        if self.target.rows > MAX_LABELS:
            return f"more than {MAX_LABELS:,} rows have a label"
        if unlabelled_texts < MIN_TEXTS:
            which = "with no label" + " and no --weight of 0" * bool(self.data.input_options.weight)
            return f"it needs {MIN_TEXTS} or more different texts {which}, and found {unlabelled_texts}"
        return None

    def _refuse_if_needed(self, obstacle: str | None) -> None:
        if not obstacle or not (names := self.classes_without_labels):
            return
        if not self.target.rows:
            raise SparkpoolError(
                f"Training from class names is not possible: {obstacle}. Give more texts, or label them."
            )
        raise SparkpoolError(
            f"No row has the class {names[0]!r}, and it cannot be learnt from its name: {obstacle}. "
            "Label some rows with it, or remove it from --classes."
        )
