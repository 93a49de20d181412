"""The text columns that `evaluate`, `predict` and `stream` read when --text is not given."""

from typing import TypeVar

from sparkpool.commands.common.context import Context
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import CorpusSettings
from sparkpool.errors import SparkpoolError
from sparkpool.learning.predictor import Predictor
from sparkpool.pipeline.plan import text_columns

S = TypeVar("S", bound=CorpusSettings)
_FILES_LOOKED_AT = 5


def with_trained_text(settings: S, predictor: Predictor, context: Context) -> S:
    def has_columns(names: list[str]) -> bool:
        if getattr(settings, "topic", None):  # A topic has no schema, and a plain message no field names.
            return (names == ["text"]) == (settings.format == "text")
        try:
            corpus = Input(settings.model_copy(update={"text": names, "where": None}), context)
            corpus.files = corpus.files[:_FILES_LOOKED_AT]
            text_columns(corpus.open(names), names)
        except SparkpoolError:  # Any other fault is reported when the corpus is read.
            return False
        return True

    if "text" in settings.model_fields_set:
        return settings
    return settings.model_copy(update={"text": predictor.text_columns(has_columns)})
