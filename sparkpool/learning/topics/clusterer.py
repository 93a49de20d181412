"""`sparkpool topics` as a scikit-learn clusterer, fitted in this process."""

from typing import Any, Self

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sparkpool.learning.topics.class_list import write_class_list
from sparkpool.learning.topics.discovery import TopicCorpus, check_topic_count, find_topics
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.sources.feature_source import memory_source
from sparkpool.store.location import Location, PathLike
from sparkpool.tokens.texts import TextJoin, as_texts


class TextClusterer(ClusterMixin, BaseEstimator):
    """Texts to topics, with no JVM. The parameters are the flags of `sparkpool topics`.

    After `fit`, `topics_` has each topic's `name`, `rows` and `words`, and `labels_` each text's place in
    that list. `predictor_` is a `Predictor` that answers with the names, and can be saved.
    """

    def __init__(
        self,
        topics: int | None = None,
        *,
        vectors: PathLike | None = None,
        teacher: PathLike | None = None,
        teacher_prefix: str | None = None,
        teacher_rows: int | None = None,
        model: PathLike | Encoder | None = None,
    ) -> None:
        self.topics, self.vectors, self.model = topics, vectors, model
        self.teacher, self.teacher_prefix, self.teacher_rows = teacher, teacher_prefix, teacher_rows

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` is ignored."""
        check_topic_count(self.topics)
        teaching = {"teacher_rows": self.teacher_rows, "teacher_prefix": self.teacher_prefix}
        table = TableOptions.of(self.model, self.vectors, self.teacher, **teaching)
        corpus = _corpus_of(texts := as_texts(X))
        self.predictor_ = find_topics(corpus, corpus.sample(self.topics), table, self.topics)
        self.topics_ = self.predictor_.topics
        self.labels_ = self.predict(texts)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """For each text, the place of its topic in `topics_`."""
        check_is_fitted(self)
        return self.predictor_.scores(X).argmax(axis=1)

    def to_html(self, X: Any) -> str:
        """The report. Its map and its typical texts come from `X`, since a fitted clusterer keeps no text."""
        from sparkpool.learning.topics.topic_report import render_topics

        check_is_fitted(self)
        return render_topics(self.predictor_, _corpus_of(as_texts(X)).sample(self.topics))

    def write_classes(self, path: PathLike) -> None:
        """Write the topics to a new file, as `--write-classes` does."""
        check_is_fitted(self)
        write_class_list(Location.of(path), self.topics_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _corpus_of(texts: pa.Array) -> TopicCorpus:
    return TopicCorpus(memory_source(pa.table({"text": texts})), ["text"], TextJoin())
