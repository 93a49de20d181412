"""The sequence of `topics`: draw a sample, fit a table, cluster, count each topic's rows, and name it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa

from sparkpool.columns import N_KNOWN
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.learning.data.rows import unit_rows
from sparkpool.learning.data.targets import MAX_CLASSES, Classes
from sparkpool.learning.familiarity import Familiarity, fit_familiarity
from sparkpool.learning.learners.linear import Linear
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.scoring import Predicting
from sparkpool.learning.topics.clustering import cluster, clusters_of, with_outputs
from sparkpool.learning.topics.naming import distinct_names, telling_phrases
from sparkpool.learning.training.table_choice import TableOptions
from sparkpool.model.encoder import Encoder
from sparkpool.model.sample import Sampler
from sparkpool.progress import log
from sparkpool.sources.source import Selection, Source, column_named
from sparkpool.tokens.texts import TextJoin, as_texts, check_text_types

DEFAULT_TOPICS = 20
_TEXTS_PER_DEFAULT_TOPIC, _MIN_TEXTS_PER_TOPIC = 20, 3
_SAMPLE_TEXTS, _SAMPLE_TEXTS_PER_TOPIC = 20_000, 50  # whichever is more
_SAMPLE_CHARACTERS = 4000  # of each text
_SAMPLE_BYTES = 256 << 20  # of features, which only those of a very wide model reach
_SCORED_ROWS = 4096  # at a time


@dataclass(frozen=True)
class TopicCorpus:
    source: Source
    texts: list[str]  # the text columns, as the source spells them
    join: TextJoin

    @classmethod
    def of(cls, source: Source, texts: Sequence[str], join: TextJoin) -> "TopicCorpus":
        columns = [column_named(name, source, "--text") for name in texts]
        check_text_types([source.schema.field(name) for name in columns])
        return cls(source, columns, join)

    def sample(self, topics: int | None) -> list[str]:
        """Different texts that are not blank, in random order. The order of the rows does not matter."""
        count = max(_SAMPLE_TEXTS, _SAMPLE_TEXTS_PER_TOPIC * (topics or 0))
        sampler = Sampler(self.join, count, 0, _SAMPLE_CHARACTERS)
        return sampler.draw_texts(Selection(self.source, self.texts))


def check_topic_count(topics: Any) -> None:
    if topics is not None and not (isinstance(topics, Integral) and 2 <= int(topics) <= MAX_CLASSES):
        raise SparkpoolError(f"--topics is {topics!r}, but must be a whole number from 2 to {MAX_CLASSES:,}.")


def find_topics(corpus: TopicCorpus, sample: list[str], table: TableOptions, topics: int | None) -> Predictor:
    """A predictor that is not saved yet. Its classes are the topics, the largest first."""
    check_enough(len(sample), topics, "that are not blank")  # before the slow work on the table
    encoder = table.fit(corpus.source, corpus.texts, corpus.join)
    texts, features = with_features(sample, encoder)
    check_enough(len(np.unique(features.sum(axis=1))), topics, "with a word that the table knows")
    count = int(topics or np.clip(len(texts) // _TEXTS_PER_DEFAULT_TOPIC, 2, DEFAULT_TOPICS))
    log.info("Clustering %s texts into %s topics.", f"{len(texts):,}", f"{count:,}")
    linear = cluster(features, count)

    numbers = list(map(str, range(len(linear.weights))))
    unnamed = _predictor(corpus, encoder, linear, Classes(numbers, "string", []), None, {})
    task = partial(_count_rows, unnamed.computation(corpus.source.engine, corpus.join))
    sizes = corpus.source.fold(corpus.texts, task, "Counting each topic's rows")
    order = np.argsort(-sizes.rows, kind="stable")
    linear = with_outputs(linear, order)

    words = _words_of(texts, features, clusters_of(linear, features), encoder)
    target = Classes(distinct_names(words), "string", sizes.rows[order].tolist(), exact=True)
    facts = {
        "topics": [
            {"name": name, "rows": rows, "words": own}
            for name, rows, own in zip(target.names, target.counts, words, strict=True)
        ],
        "rows": target.rows,
        "empty_rows": sizes.empty_rows,
        "bad_rows": corpus.source.tally.bad_rows + corpus.source.tally.bad_files,
        "sampled_texts": len(texts),
        "table": encoder.manifest["fitted"],
    }
    return _predictor(corpus, encoder, linear, target, fit_familiarity(as_texts(texts))[0], facts)


def check_enough(texts: int, topics: int | None, which: str) -> None:
    if texts < (needed := _MIN_TEXTS_PER_TOPIC * (topics or 2)):
        possible = texts // _MIN_TEXTS_PER_TOPIC
        advice = f"Give --topics {possible} or fewer" if possible >= 2 else "Check --text"
        raise SparkpoolError(
            f"Finding {topics or 2:,} topics takes at least {needed:,} different texts {which}, "
            f"and the corpus has {count_of(texts, 'such text')}. {advice}, or use more texts."
        )


def with_features(sample: Sequence[str], encoder: Encoder) -> tuple[list[str], np.ndarray]:
    """The texts that have a known word, and their features, of unit length."""
    sample = sample[: _SAMPLE_BYTES // (4 * encoder.width)]
    features = unit_rows(encoder.encode(sample))
    known = np.flatnonzero(features.any(axis=1)).tolist()
    return [sample[row] for row in known], features[known]


def _words_of(
    texts: list[str], features: np.ndarray, topics: np.ndarray, encoder: Encoder
) -> list[list[str]]:
    middle = features.mean(axis=0)
    centres = unit_rows(
        np.array([features[topics == n].mean(axis=0) - middle for n in range(topics.max() + 1)])
    )

    def similarity(phrases: list[str], topic: int) -> np.ndarray:
        return unit_rows(encoder.encode(phrases)) @ centres[topic]

    return telling_phrases(texts, topics, similarity)


def _predictor(
    corpus: TopicCorpus,
    encoder: Encoder,
    linear: Linear,
    target: Classes,
    familiarity: Familiarity | None,
    facts: dict[str, Any],
) -> Predictor:
    content = {"unit_length": True, "target": {"kind": target.kind, **asdict(target)}, "calibration": None}
    about = {"label": "topic", "text": corpus.texts, "training": facts, "settings": {"learner": "k-means"}}
    return Predictor.of(linear, {"familiarity": familiarity}, [encoder], content, about)


@dataclass(frozen=True)
class _Sizes:
    rows: np.ndarray  # of each topic
    empty_rows: int  # with no known word

    def merge(self, other: "_Sizes") -> "_Sizes":
        return _Sizes(self.rows + other.rows, self.empty_rows + other.empty_rows)


def _count_rows(predicting: Predicting, batches: Iterator[pa.RecordBatch]) -> _Sizes:
    """A sample of different texts cannot tell the sizes, since one text may fill half of the rows."""
    sizes = _Sizes(np.zeros(predicting.outputs, np.int64), 0)
    for batch in batches:
        for start in range(0, len(batch), _SCORED_ROWS):
            scores, found = predicting.score(batch.slice(start, _SCORED_ROWS).columns)
            rows = np.bincount(scores.argmax(axis=1), minlength=predicting.outputs)
            sizes = sizes.merge(_Sizes(rows, int(np.sum(found[N_KNOWN] == 0))))
    return sizes
