"""Finding the topics of a DataFrame. Only a bounded sample of its texts reaches the driver."""

from collections.abc import Sequence
from typing import Any

from pyspark.sql import DataFrame

from sparkpool.errors import SparkpoolError
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.topics.class_list import write_class_list
from sparkpool.learning.topics.discovery import TopicCorpus, check_topic_count, find_topics
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import as_list
from sparkpool.spark.classifying import as_iframe
from sparkpool.spark.engine import SparkEngine
from sparkpool.spark.frames import FrameSource
from sparkpool.store.location import Location, PathLike
from sparkpool.tokens.texts import TextJoin


class Topics(Predictor):
    """A predictor that still has its sample of texts, so that a notebook can show it as the report.

    What is saved or pickled is a plain `Predictor`, without the texts.
    """

    def __init__(self, predictor: Predictor, sample: list[str]) -> None:
        super().__init__(predictor.location, predictor.manifest)
        self._owner, self._sample = predictor, sample  # The owner keeps the temporary folder alive.

    def to_html(self, *, in_frame: bool = False) -> str:
        from sparkpool.learning.topics.topic_report import render_topics

        return render_topics(self, self._sample, in_frame)

    def write_classes(self, path: PathLike) -> None:
        """Write the topics to a new file, as `--write-classes` does."""
        write_class_list(Location.of(path), self.topics)

    def _repr_html_(self) -> str:
        return as_iframe(self.to_html(in_frame=True))


def topics(
    df: DataFrame,
    text: str | Sequence[str] = "text",
    topics: int | None = None,
    model: Encoder | PathLike | None = None,
    *,
    vectors: PathLike | None = None,
    teacher: PathLike | None = None,
    teacher_prefix: str | None = None,
    teacher_column: str | None = None,
    teacher_rows: int | None = None,
) -> Topics:
    """Find topics as `sparkpool topics` does; the keywords are its flags. Call `save` to keep the result."""
    if df.isStreaming:
        raise SparkpoolError("topics needs a batch DataFrame. To give a stream its topics, use predict.")
    check_topic_count(topics)
    teaching: dict[str, Any] = {"teacher_prefix": teacher_prefix, "teacher_rows": teacher_rows}
    table = TableOptions.of(model, vectors, teacher, teacher_column=teacher_column, **teaching)
    wanted = [*as_list(text), *filter(None, [teacher_column])]
    corpus = TopicCorpus.of(FrameSource(df, SparkEngine(df.sparkSession), wanted), as_list(text), TextJoin())
    sample = corpus.sample(topics)
    return Topics(find_topics(corpus, sample, table, topics), sample)
