"""The settings of `train`, and what both ways of training make of them."""

from collections.abc import Callable, Sequence
from math import isfinite
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import BeforeValidator, model_validator

from sparkpool.commands.common.context import Summary
from sparkpool.commands.common.labelled import LabelledSettings
from sparkpool.commands.common.settings import AnyCase, NameOrNames, Names, setting
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.store.formats import Recipe
from sparkpool.store.location import Location

_AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_LearnerName = Literal[*LEARNERS]  # type: ignore[valid-type]
_TABLE_SOURCES = ("vectors", "teacher", "teacher_prefix", "teacher_column")


class TrainSettings(LabelledSettings):
    for_texts: ClassVar[set[str]] = LabelledSettings.for_texts | {*_TABLE_SOURCES, "teacher_rows", "spread"}
    # The top of a TOML file may name both a model and what `fit` made it from.
    superseded_by: ClassVar[dict[str, tuple[str, ...]]] = {"model": _TABLE_SOURCES}

    label: NameOrNames = setting(
        [], "COL", "the column to predict; or repeat it, for a yes-or-no column for each label"
    )
    predictor: str = setting(..., "DIR", "the predictor folder to write")
    classes: str | None = setting(
        None,
        "FILE",
        "for --input: a class name on each line, and after a tab a description; needs no --label",
    )
    spread: bool = setting(True, "", "do not let the teacher spread labels to the rows that have none")
    precision: float | None = setting(
        None, "SHARE", "mark answers unsure until the rest are this often right"
    )
    weight: str | None = setting(None, "COL", "a column that says how much each row counts")
    vectors: str | None = setting(
        None, "SOURCE", "for --input: word vectors; default: MiniLM's table for the texts' language"
    )
    teacher: str | None = setting(None, "SOURCE", "for --input: a sentence model to teach the table")
    teacher_prefix: str | None = setting(
        None, "TEXT", "put this before each text that the teacher reads, such as 'query: ' for e5"
    )
    teacher_column: str | None = setting(None, "COL", "for --input: vectors to teach the table")
    teacher_rows: int | None = setting(
        None, "N", "how many texts to teach with; default: about 1.2 MB of them"
    )
    review: str | None = setting(
        None, "FILE", "for --input: write a workbook of doubtful labels, and of rows worth labelling"
    )
    review_rows: int | None = setting(None, "N", "how many rows of each kind a review lists; default: 500")
    corrections: Names = setting(
        [], "FILE", "for --input: edited reviews, whose labels replace the corpus's", several=True
    )
    learner: Annotated[_LearnerName, AnyCase] = setting(
        "svm", "", "ridge, krf and pair-score predict numbers; --input takes svm, logistic or ridge"
    )
    c: Annotated[list[float], _AsList] = setting(
        [], "C", "a linear learner's C, or several to try", several=True
    )
    k: Annotated[list[int], _AsList] = setting([], "K", "knn's neighbours, or several to try", several=True)
    epochs: Annotated[list[int], _AsList] = setting(
        [], "N", "a network's epochs, or several to try", several=True
    )
    group: str | None = setting(
        None, "COL", "rank the rows that share this column's value, as answers to a question"
    )
    blend: Names = setting(
        [], "COL", "numeric columns, or similarities, to blend the learner's score with", several=True
    )
    log_blend: bool = setting(False, "", "blend sign(x) log(1 + |x|) in place of each number x")
    dense_only: bool = setting(False, "", "do not use the tfidf column")
    dev: Names = setting(
        [], "DIR", "a corpus or features to tune on, in place of held-out training rows", several=True
    )
    class_weights: Annotated[Literal["none", "balanced"], AnyCase] = setting(
        "none", "", "balanced makes every class count the same, however few its rows"
    )
    keep_length: bool = setting(False, "", "do not scale each row's features to unit length")
    stack: bool = setting(False, "", "combine folders of several models over one corpus")
    model: Names = setting(
        [], "DIR", "a model or predictor; for --features, theirs if it has moved", several=True
    )
    overwrite: bool = setting(False, "", "replace the predictor that is there")

    @model_validator(mode="after")
    def _has_labels_or_names(self) -> Self:
        if self.features and self.classes:
            raise ValueError("--classes needs texts. Give --input in place of --features.")
        if not (self.label or self.classes):
            raise ValueError("--label is missing: the column to predict. With no labels, give --classes.")
        return self


class Training(NamedTuple):
    """A run whose settings have been checked."""

    recipe: Recipe  # what its predictor depends on
    run: Callable[[], Predictor]
    review: Callable[[Location], Summary] = lambda _: {}  # It gets the folder of the published predictor.


def training_options(settings: TrainSettings) -> TrainingOptions:
    given: dict[str, Sequence[float]] = {"c": settings.c, "k": settings.k, "epochs": settings.epochs}
    for name, values in given.items():
        if values and name != LEARNERS[settings.learner].parameter.lower():
            raise SparkpoolError(
                f"--{name} is not a setting of the {settings.learner} learner. Leave it out."
            )
        if wrong := [value for value in values if not (isfinite(value) and value > 0)]:
            raise SparkpoolError(f"--{name} must be a number above 0, not {wrong[0]}.")
    values = settings.c or settings.k or settings.epochs
    return TrainingOptions(
        settings.learner,
        settings.class_weights,
        settings.precision,
        values,
        settings.log_blend,
        NamedClasses.of(settings.classes),
        settings.spread,
    )
