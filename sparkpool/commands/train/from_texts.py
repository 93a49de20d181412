"""`train --input`: checking its settings, and training from a corpus."""

from functools import cache
from typing import Any

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.review_files import check_review_places
from sparkpool.commands.train.train_settings import Training, TrainSettings, training_options
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.review.correction_files import CorrectionReader
from sparkpool.learning.review.reviewing import Review
from sparkpool.learning.training.sequence import train_on_texts
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.pipeline.job import as_list
from sparkpool.store.location import Location

_FOR_FEATURES = ("c", "k", "epochs", "group", "blend", "log_blend", "dense_only", "keep_length", "stack")
_RECORDED_FOR_TEXTS = {"learner", "label", "class_weights", "precision", "weight", "label_separator"}
_RECORDED_FOR_TEXTS |= {"exact_labels", "teacher_prefix", "teacher_column", "teacher_rows"}


def plan_from_texts(settings: TrainSettings, context: Context) -> Training:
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
    options, model = training_options(settings), next(iter(settings.model), None)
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

    return Training(recipe, run, write_review)
