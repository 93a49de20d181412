"""`sparkpool train --input`: its settings as a source, a table and a recipe."""

from typing import TYPE_CHECKING

from sparkpool.commands.common.context import Context
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.labelled import labelled_texts
from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.text_training import TableOptions, train_from_text
from sparkpool.model.encoder import Encoder
from sparkpool.model.teacher import teacher_stamps
from sparkpool.pipeline.plan import ColumnChoice
from sparkpool.progress import log
from sparkpool.store.formats import PredictorManifest
from sparkpool.store.publish import Publisher
from sparkpool.vectors import hub, source_stamps

if TYPE_CHECKING:
    from sparkpool.commands.train import TrainSettings

_FOR_FEATURES = (
    "learner",
    "c",
    "k",
    "epochs",
    "group",
    "blend",
    "log_blend",
    "dense_only",
    "keep_length",
    "stack",
)
_DECIDING = {"label", "class_weights", "precision", "weight", "label_separator", "exact_labels"}
_DECIDING |= {"teacher_column", "teacher_rows"}


def train_on_corpus(settings: "TrainSettings", context: Context) -> tuple[Publisher, PredictorManifest, str]:
    for name in _FOR_FEATURES:
        if getattr(settings, name) != type(settings).model_fields[name].default:
            raise SparkpoolError(
                f"--{name.replace('_', '-')} is for --features; from text, `train` tunes a linear "
                "classifier. Leave it out, or `fit` and `encode` first."
            )
    if len(settings.model) > 1 or len(settings.dev) > 1:
        raise SparkpoolError("From text, `train` takes one --model and one --dev. Give each once.")
    corpus, dev = Input(settings, context), None
    if settings.dev:
        dev = Input(
            settings.model_copy(update={"input": settings.dev[0], "table": None, "where": None}), context
        )
        if {file.stored.location for file in corpus.files} & {file.stored.location for file in dev.files}:
            raise SparkpoolError("A file is in both --input and --dev. Tune on rows that are held out.")
    table = _table(settings)
    recipe = {
        "inputs": corpus.stamps(),
        "dev": dev.stamps() if dev else [],
        "table": {
            "model": table.model and table.model.fingerprint,
            # A hub's model is known by its name: the predictor has its own copy, whatever the hub does later.
            **{
                name: source if not source or source.startswith(hub.PREFIX) else stamps(source, {})
                for name, source, stamps in (
                    ("vectors", table.vectors, source_stamps),
                    ("teacher", table.teacher, teacher_stamps),
                )
            },
        },
        "settings": settings.corpus_recipe() | settings.model_dump(include={"learner", *_DECIDING}),
    }
    publisher = Publisher[PredictorManifest](settings.predictor, "predictor")
    corpus.check_apart_from(publisher.folder)
    with publisher:
        if publisher.is_up_to_date(recipe, settings.overwrite) and publisher.existing:
            return publisher, publisher.existing, "up to date"
        return publisher, _trained(settings, corpus, dev, table).publish(publisher, recipe), "written"


def _table(settings: "TrainSettings") -> TableOptions:
    if not settings.model:
        return TableOptions(
            None, settings.vectors, settings.teacher, settings.teacher_column, settings.teacher_rows
        )
    if settings.vectors or settings.teacher or settings.teacher_column:  # a TOML file may hold them for `fit`
        log.warning("The table is that of --model, so --vectors and a teacher are not used.")
    return TableOptions(Encoder.load(settings.model[0]))


def _trained(settings: "TrainSettings", corpus: Input, dev: Input | None, table: TableOptions) -> Predictor:
    columns, reading = ColumnChoice(settings.text), InputOptions(**settings.label_reading)
    weighted = InputOptions(**settings.label_reading, weight=settings.weight)
    return train_from_text(
        labelled_texts(corpus, columns, settings.label, weighted, table.teacher_column),
        table,
        dev=labelled_texts(dev, columns, settings.label, reading) if dev else None,
        balanced=settings.class_weights == "balanced",
        precision=settings.precision,
    )
