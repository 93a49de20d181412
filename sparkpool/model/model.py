"""A model in memory, how it pools texts, and the single file that stores it."""

import hashlib
import json
import mmap
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from pathlib import Path

import numpy as np
import pyarrow as pa

from sparkpool.model import finishing
from sparkpool.model.sums import add_rows
from sparkpool.tokens import subwords, word_rule
from sparkpool.tokens.memo import Tokens
from sparkpool.tokens.subwords import SubwordTokenizer
from sparkpool.tokens.texts import batches_of, unescaped
from sparkpool.tokens.tfidf import Tfidf
from sparkpool.tokens.tokenizer import Tokenizer
from sparkpool.tokens.words import WordTokenizer

_RESTORERS = {
    **dict.fromkeys(word_rule.RULES, WordTokenizer.restore),
    subwords.RULE: SubwordTokenizer.restore,
}


class _UnescapingTfidf(Tfidf):
    """The tf-idf of a model fitted with --unescape-html."""

    def encode(self, texts: pa.Array) -> pa.Array:
        return super().encode(unescaped(texts))


@dataclass(frozen=True)
class Pooled:
    """The features of some texts, with their counts of all tokens and of known tokens."""

    features: np.ndarray  # float32 (texts, width)
    n_tokens: np.ndarray  # int32 (texts,)
    n_known: np.ndarray  # int32 (texts,)


@dataclass(frozen=True, eq=False)
class Model:
    """A tokenizer and an embedding table. A text's features come from the sum of its tokens' rows.

    Without `exponents`, the sum is divided by the number of known tokens, which gives a mean. With them the
    result is a Fisher vector: the sum is divided by the square root of the tokens' total `weights` (1 each by
    default), and each feature f becomes sign(f) * |f|^exponent. Last, `normalize` scales to unit length.
    """

    tokenizer: Tokenizer
    table: np.ndarray  # float32 (rows, width), with the weighting, transform and pooling already applied
    normalize: bool = False
    exponents: np.ndarray | None = None  # float32 (width,)
    weights: np.ndarray | None = None  # float32 (rows,)
    tfidf: Tfidf | None = None
    unescape_html: bool = False
    row_scales: np.ndarray | None = None  # float32 (rows,): what multiplies the rows of an int8 `table`

    @property
    def width(self) -> int:
        return self.table.shape[1]

    def as_read(self, texts: pa.Array) -> pa.Array:
        """The texts as the tokenizer sees them, with HTML entities decoded if the model asks for that."""
        return unescaped(texts) if self.unescape_html else texts

    def unknown_words(self, texts: pa.Array) -> list[str]:
        return self.tokenizer.unknown_words(self.as_read(texts))

    def pool(self, texts: pa.Array) -> Pooled:
        """Tokenize the result of `as_texts`, and pool each text's rows."""
        count = len(texts)
        pooled = Pooled(
            np.empty((count, self.width), np.float32), np.empty(count, np.int32), np.empty(count, np.int32)
        )
        start = 0
        for part in batches_of(texts):
            rows = slice(start, start + len(part))
            tokens = self.tokenizer.tokenize(self.as_read(part))
            pooled.n_known[rows] = self.pool_tokens(tokens, pooled.features[rows])
            pooled.n_tokens[rows] = tokens.offsets[1:] - tokens.offsets[:-1]
            start = rows.stop
        return pooled

    def pool_tokens(self, tokens: Tokens, out: np.ndarray) -> np.ndarray:
        """Write each text's features to `out`, and return how many known tokens it has."""
        known = add_rows(self.table, tokens, out, self.row_scales, mean=self.exponents is None)
        if self.exponents is not None:
            weights = self.weights
            mass = known if weights is None else finishing.sum_weights(weights, tokens.ids, tokens.offsets)
            finishing.divide_rows(out, np.sqrt(mass))
            finishing.raise_to_power(out, self.exponents)
        if self.normalize:
            finishing.scale_to_unit_length(out)
        return known

    def write_into(self, folder: Path) -> Path:
        """Write an Arrow IPC file with one row and a binary column for each array, which `map` can map."""
        tokenizer, arrays = self.tokenizer.stored()
        own = {"table": self.table, "exponents": self.exponents, "weights": self.weights}
        own |= {"row_scales": self.row_scales}
        if self.tfidf:
            own |= {"term_buckets": self.tfidf.buckets, "term_idf": self.tfidf.idf}
        arrays |= {name: array for name, array in own.items() if array is not None}
        header = {
            "tokenizer": tokenizer,
            "normalize": self.normalize,
            "unescape_html": self.unescape_html,
            "arrays": {
                name: {"dtype": array.dtype.str, "shape": array.shape} for name, array in arrays.items()
            },
        }
        columns = {name: _as_one_value(array) for name, array in arrays.items()}
        batch = pa.RecordBatch.from_pydict(columns, metadata={"sparkpool": json.dumps(header)})
        file = folder / f"table-{uuid.uuid4().hex}.arrow"
        with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        return file

    @classmethod
    def map(cls, file: Path) -> "Model":
        """Memory-map a model's file read-only, so that all processes on a host share one copy."""
        batch = pa.ipc.open_file(pa.py_buffer(_mapping_of(file))).get_batch(0)
        header = json.loads(batch.schema.metadata[b"sparkpool"])
        arrays = {}
        for name, layout in header["arrays"].items():
            content = batch[name].buffers()[2] or b""  # Reading the value as a scalar would copy it.
            values = np.frombuffer(content, layout["dtype"], prod(layout["shape"]))
            arrays[name] = values.reshape(layout["shape"])
            arrays[name].flags.writeable = False
        tokenizer = _RESTORERS[header["tokenizer"]["rule"]](header["tokenizer"], arrays)
        # Files from before this option existed lack the key.
        unescapes = header.get("unescape_html", False)
        terms = _UnescapingTfidf if unescapes else Tfidf
        tfidf = terms(arrays["term_buckets"], arrays["term_idf"]) if "term_idf" in arrays else None
        return cls(
            tokenizer,
            arrays["table"],
            header["normalize"],
            arrays.get("exponents"),
            arrays.get("weights"),
            tfidf,
            unescapes,
            arrays.get("row_scales"),
        )


@lru_cache(maxsize=4)
def mapped_model(file: Path) -> Model:
    """`Model.map` for tasks: a worker maps each file once, and keeps its tokenizer's cache between tasks."""
    return Model.map(file)


def fingerprint_of(file: Path) -> str:
    """The file's SHA-256. A large file takes a second to hash, so this is cached until the file changes."""
    status = file.stat()
    # Timestamps are coarse, so a file that was just written could change again without showing it.
    if time.time() - status.st_ctime < 2:
        return _hash_of.__wrapped__(file, ())
    return _hash_of(file, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache
def _hash_of(file: Path, version: tuple[int, ...]) -> str:
    return hashlib.sha256(_mapping_of(file) if file.stat().st_size else b"").hexdigest()


def _mapping_of(file: Path) -> mmap.mmap:
    with file.open("rb") as stream:
        mapping = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
    # Rows are read in random order, so huge pages help where the system supports them.
    with suppress(AttributeError, OSError):
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping


def _as_one_value(array: np.ndarray) -> pa.Array:
    """A binary array whose single value is the bytes of `array`."""
    content = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
    offsets = pa.py_buffer(np.array([0, content.size], np.int64))
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, content])
