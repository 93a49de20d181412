"""`sparkpool train`: labelled texts or features in, a predictor out."""

import time
from collections.abc import Callable, Sequence
from functools import cache
from math import isfinite
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import pyarrow as pa
from pydantic import BeforeValidator, model_validator

from sparkpool.columns import TFIDF, loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.labelled import LabelledSettings, row_filter, stamps_of
from sparkpool.commands.common.review_files import check_review_places, describe_review
from sparkpool.commands.common.settings import AnyCase, NameOrNames, Names, setting
from sparkpool.commands.common.training_summary import describe_training
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.input_options import InputOptions, levels_of, pairing_of
from sparkpool.learning.data.labelled_features import LabelledFeatures, columns_named, group_by_model
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.named_classes import NamedClasses
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.learners.linear import LinearLearner
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.review.correction_files import CorrectionReader
from sparkpool.learning.review.reviewing import Review
from sparkpool.learning.training.sequence import train_on_features, train_on_texts
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import as_list
from sparkpool.sources.feature_source import FeatureSource
from sparkpool.store.formats import PredictorManifest, Recipe
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher

_AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_LearnerName = Literal[*LEARNERS]  # type: ignore[valid-type]
_FOR_FEATURES = ("c", "k", "epochs", "group", "blend", "log_blend", "dense_only", "keep_length", "stack")
_TEXT_LENGTH = 1000  # Training on features holds this much of each kept text, to learn which words are usual.
_TABLE_SOURCES = ("vectors", "teacher", "teacher_prefix", "teacher_column")
_RECORDED_FOR_TEXTS = {"learner", "label", "class_weights", "precision", "weight", "label_separator"}
_RECORDED_FOR_TEXTS |= {"exact_labels", "teacher_prefix", "teacher_column", "teacher_rows"}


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


class _Training(NamedTuple):
    """A run whose settings have been checked."""

    recipe: Recipe  # what its predictor depends on
    run: Callable[[], Predictor]
    review: Callable[[Location], Summary] = lambda _: {}  # It gets the folder of the published predictor.


def train(settings: TrainSettings, context: Context, among: RowFilter | None = None) -> Summary:
    """`among` narrows the rows of --features, as --where does."""
    started = time.monotonic()
    recipe, run, review = (
        _from_features(settings, context, among) if settings.features else _from_texts(settings, context)
    )
    with Publisher[PredictorManifest](settings.predictor, "predictor") as publisher:
        if publisher.is_up_to_date(recipe, settings.overwrite) and publisher.existing:
            status, manifest = "up to date", publisher.existing
        else:
            status, manifest = "written", run().publish(publisher, recipe)
        reviewed = review(publisher.folder)
    return {
        "status": status,
        "predictor": str(publisher.folder),
        "learner": manifest["settings"]["learner"],
        "classes": manifest["target"].get("names"),
        "merged_labels": manifest["target"].get("merged", {}),
        "unsure_below": (manifest.get("calibration") or {}).get("unsure_below"),
        **manifest["training"],
        **reviewed,
        "seconds": round(time.monotonic() - started, 2),
    }


def _from_texts(settings: TrainSettings, context: Context) -> _Training:
    for name in _FOR_FEATURES:
        if getattr(settings, name) != TrainSettings.model_fields[name].default:
            raise SparkpoolError(
                f"--{name.replace('_', '-')} is for --features; from text, `train` tunes a linear "
                "model by itself. Leave it out, or `fit` and `encode` first."
            )
    if len(settings.model) > 1 or len(settings.dev) > 1:
        raise SparkpoolError("From text, `train` takes one --model and one --dev. Give each once.")
    corpus, dev = Input(settings, context), None
    corpus.check_apart_from(Location.of(settings.predictor))
    corpus.check_is_one_split()
    if settings.dev:
        dev = Input(
            settings.model_copy(update={"input": settings.dev[0], "table": None, "where": None}), context
        )
        if {file.stored.location for file in corpus.files} & {file.stored.location for file in dev.files}:
            raise SparkpoolError("A file is in both --input and --dev. Tune on rows that are held out.")
    check_review_places(corpus, settings.predictor, settings.review, settings.corrections)
    reader = CorrectionReader(settings.id, settings.text, as_list(settings.label), settings.exact_labels)
    review = Review(settings.review, settings.review_rows, settings.corrections, reader)
    options, model = _training_options(settings), next(iter(settings.model), None)
    teaching = settings.model_dump(include={"teacher_prefix", "teacher_column", "teacher_rows"})
    table = TableOptions.of(
        model, settings.vectors, settings.teacher, **teaching, replaced=settings.predictor
    )
    recipe: dict[str, Any] = {
        "inputs": corpus.stamps(),
        "dev": dev.stamps() if dev else [],
        "table": table.stamps(),
        "settings": settings.corpus_recipe() | settings.model_dump(include=_RECORDED_FOR_TEXTS),
    }

    # These are false by default, so that a predictor whose manifest lacks them stays up to date.
    recipe["settings"] |= {
        "classes": options.classes and options.classes.checksum,
        "corrections": review.checksum,
        "no_spread": not options.spread,
    }

    def labelled(texts: Input, weight: str | None = None, **columns: Any) -> LabelledTexts:
        reading = InputOptions(**settings.label_options, weight=weight)
        return LabelledTexts(texts.open, settings.text, settings.label, reading, join=texts.join, **columns)

    @cache
    def corrected() -> LabelledTexts:
        data = labelled(corpus, settings.weight, teacher_column=table.teacher_column, id=review.id)
        return review.correct(data, options)

    def run() -> Predictor:
        return train_on_texts(corrected(), table, options, labelled(dev) if dev else None)

    def write_review(folder: Location) -> Summary:
        if review.file:
            review.write(corrected(), Predictor.open(folder))
        return review.facts

    return _Training(recipe, run, write_review)


def _from_features(settings: TrainSettings, context: Context, among: RowFilter | None) -> _Training:
    if settings.review or settings.review_rows or settings.corrections:
        raise SparkpoolError("--review and --corrections need texts. Give --input in place of --features.")
    chosen, options = row_filter(settings.where, context, among), _training_options(settings)
    folders, dev_folders = settings.folders(), [FeatureFolder.open(path) for path in settings.dev]
    groups = group_by_model(folders)
    _check_models(groups, settings.stack)
    if shared := {folder.location for folder in folders} & {folder.location for folder in dev_folders}:
        raise SparkpoolError(
            f"{shared.pop()} is in both --features and --dev. Tune on rows that are held out."
        )
    unrecorded = {"features", "dev", "predictor", "model", "memory", "overwrite", *settings.for_texts}
    recipe = {
        "inputs": stamps_of(folders),
        "dev": stamps_of(dev_folders),
        "settings": settings.model_dump(exclude=unrecorded) | {"where": chosen and chosen.condition},
    }

    def run() -> Predictor:
        input_options, budget = _input_options(settings, groups), settings.budget(context)
        reading = settings.label, input_options, not settings.keep_length, budget
        data, dev = LabelledFeatures(groups, *reading, chosen, _TEXT_LENGTH), None
        if dev_folders:
            models = [group[0].model_fingerprint for group in groups]
            dev = LabelledFeatures(group_by_model(dev_folders, models), *reading, None, _TEXT_LENGTH)
        return train_on_features(data, _find_models(groups, settings.model, context), options, dev)

    return _Training(recipe, run)


def _training_options(settings: TrainSettings) -> TrainingOptions:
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


def _input_options(settings: TrainSettings, groups: list[list[FeatureFolder]]) -> InputOptions:
    learner, folder = LEARNERS[settings.learner], groups[0][0]
    pairing, columns = pairing_of(folder), folder.schema
    if learner.needs_both_texts and not (pairing and pairing.features == "both"):
        raise SparkpoolError(
            f"The {settings.learner} learner needs each text's own vector. "
            "Encode with --pair-text COL --pair-features both."
        )
    if settings.log_blend and not settings.blend:
        raise SparkpoolError("--log-blend is for the columns of --blend. Name some, or leave it out.")
    for label in as_list(settings.label):
        if loose_name(label) in map(loose_name, [*settings.blend, settings.group or ""]):
            raise SparkpoolError(f"{label!r} is the label, so it cannot be in --blend or --group too.")
    if settings.weight and settings.learner == "krf":
        raise SparkpoolError("The krf learner counts all rows alike. Leave out --weight.")
    has_terms = TFIDF in columns.names and pa.types.is_struct(columns.field(TFIDF).type)
    blend = columns_named(FeatureSource(folder, InlineEngine()), settings.blend, "--blend")
    return InputOptions(
        pairing=pairing,
        tfidf=has_terms and issubclass(learner, LinearLearner) and not settings.dense_only,
        blend=tuple(dict.fromkeys(blend)),
        group=settings.group,
        weight=settings.weight,
        levels=levels_of(groups),
        **settings.label_options,
    )


def _check_models(groups: list[list[FeatureFolder]], stack: bool) -> None:
    first, *others = (group[0].location for group in groups)
    if others and not stack:
        raise SparkpoolError(
            f"{first} and {others[0]} hold features of different models. Encode both with one model or, "
            "if they are the same rows, pass --stack to combine them."
        )
    if stack and not others:
        raise SparkpoolError("--stack combines several models, and these features are of one. Leave it out.")
    texts = (group[0].manifest["settings"]["text"] for group in groups)
    if others and len({tuple(map(loose_name, names)) for names in texts}) > 1:
        raise SparkpoolError("`predict` gives every model of a stack one text. Encode with the same --text.")


def _find_models(groups: list[list[FeatureFolder]], paths: Sequence[str], context: Context) -> list[Encoder]:
    """The models that made the features. The predictor copies them, so that it can run on raw text."""
    by_model = {group[0].model_fingerprint: group for group in groups}
    given = {encoder.fingerprint: encoder for encoder in map(Encoder.load, paths)}
    for fingerprint, encoder in given.items():
        if fingerprint not in by_model:
            raise SparkpoolError(f"The model {encoder.location} did not make these features. Check --model.")
    return [given.get(fingerprint) or _model_of(group, context) for fingerprint, group in by_model.items()]


def _model_of(group: list[FeatureFolder], context: Context) -> Encoder:
    cause = "It was never saved."
    for place in dict.fromkeys(filter(None, (folder.manifest["model"]["location"] for folder in group))):
        try:
            encoder = Encoder.load(Location.of(context.reach(place)).reached_like(group[0].location))
        except SparkpoolError as error:
            cause = str(error)
            continue
        if encoder.fingerprint == group[0].model_fingerprint:
            return encoder
        cause = f"{place} now holds another model."
    raise SparkpoolError(
        f"A predictor needs the model that made {group[0].location}. {cause} "
        "Name it with --model, or encode the corpus again."
    )


def describe(summary: Summary) -> list[str]:
    return [*describe_training(summary), *describe_review(summary)]
