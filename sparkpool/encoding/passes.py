"""The two passes that a fit makes over a corpus. They run in tasks."""

from collections.abc import Iterator

import pyarrow as pa

from sparkpool.encoding.model import mapped_model
from sparkpool.encoding.texts import TextJoin, small_slices
from sparkpool.runner import SharedFile
from sparkpool.stats.components import SecondMoment
from sparkpool.stats.counts import WordCounts


def count_words(shared: SharedFile, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> WordCounts:
    model = mapped_model(shared.path())
    counts = WordCounts.empty(len(model.table))
    for batch in batches:
        for texts in small_slices(join(batch.columns), max_rows=1 << 14):
            tokens = model.tokenizer.tokenize(texts)
            counts.add(tokens.ids, tokens.offsets)
    return counts


def sum_text_squares(shared: SharedFile, join: TextJoin, batches: Iterator[pa.RecordBatch]) -> SecondMoment:
    """The sum of v v' over the vectors v of the texts that have a known word."""
    model = mapped_model(shared.path())
    moment = SecondMoment.empty(model.width)
    for batch in batches:
        for texts in small_slices(join(batch.columns), max_rows=2048, max_bytes=1 << 22):
            pooled = model.pool(texts)
            filled = pooled.n_known > 0
            moment = moment.merge(
                SecondMoment.of(pooled.features if filled.all() else pooled.features[filled])
            )
    return moment
