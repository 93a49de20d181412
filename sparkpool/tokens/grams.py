"""The terms of a classifier of text, in two parts: words with pairs of words, and runs of characters.

A word is a run of letters and digits, or one punctuation mark, symbol, emoji or Chinese or Japanese
character. A text's start and end make pairs too. A run is 2 to 5 characters between blanks, with a blank at
each end. Terms are hashed, and these rules and the hash are part of the predictor format.
"""

import math
import threading
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.compiled import uncounted
from sparkpool.tokens.texts import buffers_of, is_word_list, small_slices

PARTS = 2
BUCKETS = PARTS << 21
MAX_TERMS = 1 << 19
_FEW_TERMS = 1 << 17  # up to so many, even the terms of one text are kept
MAX_TEXT_BYTES = 1 << 20  # the rest of a text gives no terms
_SHIFT, _PART_START = np.uint64(43), np.uint64(1 << 21)
_MIX, _SEED, _SPACE = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x2545F4914F6CDD1D), np.uint64(32)
_BLANK, _LETTER, _ALONE = 0, 1, 2
_DAMPED = np.append(0, 1 + np.log(np.arange(1, 64))).astype(np.float32)


def plain_texts(texts: pa.Array) -> pa.Array:
    """Strings, from what `as_texts` gives."""
    if is_word_list(texts.type):
        texts = pc.binary_join(texts, pa.scalar(" ", pa.large_string()))
    return texts.fill_null("") if texts.null_count else texts


def _folded(texts: pa.Array) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Runs of texts as bytes and offsets, in lower case and in Unicode's compatibility form."""
    for run in small_slices(plain_texts(texts), max_rows=4096, max_bytes=1 << 16):
        if (odd := pc.invert(pc.string_is_ascii(run))).true_count:
            mended = [unicodedata.normalize("NFKC", text).lower() for text in run.filter(odd).to_pylist()]
            run = pc.replace_with_mask(run, odd, pa.array(mended, run.type))
        yield buffers_of(pc.ascii_lower(run))


@uncounted
def _role_of(code: Any) -> int:
    if code < 128:
        return _BLANK if code <= 32 else _LETTER if 97 <= code <= 122 or 48 <= code <= 57 else _ALONE
    if 0xFE00 <= code <= 0xFE0F or code == 0xFEFF or 0x200B <= code <= 0x200F:  # these are not seen
        return _BLANK
    return _ALONE if code < 0xC0 or 0x2000 <= code < 0xA000 or code >= 0x1F000 else _LETTER


@uncounted
def _then(hashed: Any, code: Any) -> Any:
    return (hashed + code) * _MIX


@uncounted
def _hash_terms(data: np.ndarray, start: int, stop: int, words: np.ndarray, runs: np.ndarray) -> Any:
    """Write the buckets of one text's terms, and return how many of each part there are."""
    stop, at, n_words, n_runs, length = min(stop, start + MAX_TEXT_BYTES), start, 0, 0, 0
    word = previous = two = three = four = _SEED
    one = _then(_SEED, _SPACE)  # one to four: the hashes of the last so many characters
    role = _BLANK
    while at <= stop:
        code, before = np.int64(data[np.uint64(at)]) if at < stop else 32, role
        at += 1
        if code >= 0xC0:
            code &= 0x1F if code < 0xE0 else 0x0F if code < 0xF0 else 0x07
            while at < stop and data[at] & 0xC0 == 0x80:
                code, at = code << 6 | data[at] & 0x3F, at + 1
        role = _role_of(code)
        if before == _ALONE or (before == _LETTER and role != _LETTER):
            words[n_words] = word >> _SHIFT
            words[n_words + 1] = _then(previous, word) >> _SHIFT
            n_words += 2
            word, previous = _SEED, _then(word ^ word >> _SHIFT, _SPACE)
        if role != _BLANK:
            word = _then(word, np.uint64(code))
        elif before == _BLANK:
            continue
        sign = _SPACE if role == _BLANK else np.uint64(code)
        two, three, four, five = _then(one, sign), _then(two, sign), _then(three, sign), _then(four, sign)
        one = _then(_SEED, sign)
        runs[np.uint64(n_runs)] = _PART_START + (two >> _SHIFT)  # too many are written, to spare branches
        runs[np.uint64(n_runs + 1)] = _PART_START + (three >> _SHIFT)
        runs[np.uint64(n_runs + 2)] = _PART_START + (four >> _SHIFT)
        runs[np.uint64(n_runs + 3)] = _PART_START + (five >> _SHIFT)
        n_runs += min(length + 1, 4)
        length = 0 if role == _BLANK else length + 1
    words[n_words] = _then(previous, _SEED) >> _SHIFT
    return n_words + (n_words > 0), n_runs


def _room_for(offsets: np.ndarray) -> np.ndarray:
    return np.empty((PARTS, 4 * min(np.diff(offsets).max(), MAX_TEXT_BYTES) + 16), np.uint32)


@uncounted
def _count_holders(data: np.ndarray, offsets: np.ndarray, room: np.ndarray, holders: np.ndarray) -> None:
    mark = 1 << 31
    for text in range(len(offsets) - 1):
        sizes = _hash_terms(data, offsets[text], offsets[text + 1], room[0], room[1])
        for part in range(PARTS):
            for i in range(sizes[part]):
                holders[room[part, i]] |= mark
            for i in range(sizes[part]):  # only the first of a text's equal terms still finds the mark
                held = holders[room[part, i]]
                holders[room[part, i]] = (held & mark - 1) + (held >> 31)


@uncounted
def _weigh_terms(
    data: np.ndarray, offsets: np.ndarray, room: np.ndarray, places: np.ndarray, slots: np.ndarray, out: Any
) -> None:
    """`slots` has for each column its idf, and a count that is 0 between texts; the last is for no column."""
    (bounds, columns, values), end = out, np.uint64(0)
    for text in range(len(offsets) - 1):
        sizes = _hash_terms(data, offsets[text], offsets[text + 1], room[0], room[1])
        for part in range(PARTS):
            found, start, squares = room[part], end, np.float32(0)
            for i in range(sizes[part]):
                found[i] = places[found[i]]
            for i in range(sizes[part]):
                slots[found[i], 1] += np.float32(1)
            for i in range(sizes[part]):  # the first of equal terms takes the count, and the others get 0
                count, slots[found[i], 1] = np.uint32(slots[found[i], 1]), 0
                damped = _DAMPED[count] if count < len(_DAMPED) else np.float32(1 + math.log(count))
                values[start + np.uint64(i)] = value = damped * slots[found[i], 0]
                squares += value * value
            scale = np.float32(1 / math.sqrt(squares))
            for i in range(sizes[part]):  # with no branch, which would be mispredicted
                value = values[start + np.uint64(i)]
                columns[end], values[end] = found[i], value * scale
                end += np.uint64(value > 0)
            bounds[PARTS * text + part + 1] = end


@uncounted
def _rescale(rows: Any, factors: np.ndarray, out: np.ndarray) -> None:
    bounds, columns, values = rows
    for part in range(len(bounds) - 1):
        start, stop, squares = np.uint64(bounds[part]), np.uint64(bounds[part + 1]), np.float32(0)
        for at in range(start, stop):
            out[at] = value = values[at] * factors[columns[at]]
            squares += value * value
        scale = np.float32(1 / math.sqrt(squares))
        for at in range(start, stop):
            out[at] *= scale


@dataclass(frozen=True, eq=False)
class GramCounts:
    texts: int
    holders: np.ndarray  # (BUCKETS,): how many texts hold each

    @classmethod
    def of(cls, batches: Iterator[pa.Array]) -> "GramCounts":
        count, holders = 0, np.zeros(BUCKETS, np.uint32)
        for data, offsets in (run for texts in batches for run in _folded(texts)):
            _count_holders(data, offsets, _room_for(offsets), holders)
            count += len(offsets) - 1
        return cls(count, holders)

    def merge(self, other: "GramCounts") -> "GramCounts":
        return GramCounts(self.texts + other.texts, np.add(self.holders, other.holders, dtype=np.int64))


class TermRows(NamedTuple):
    """Part p of row r is `columns` and `values` from `bounds[PARTS * r + p]` to the next bound."""

    bounds: np.ndarray
    columns: np.ndarray
    values: np.ndarray

    def rescaled(self, factors: np.ndarray) -> "TermRows":
        """As if each term's idf had been multiplied by its factor."""
        _rescale(self, factors, values := np.empty_like(self.values))
        return self._replace(values=values)


@dataclass(frozen=True, eq=False)
class Grams:
    """A text's value for a term is (1 + log occurrences) * idf, and each part has unit length."""

    buckets: np.ndarray  # int32 (width,): the bucket of each column, commonest first
    idf: np.ndarray  # float32 (width,): log((1 + texts) / (1 + texts holding the term)) + 1, or a multiple

    @classmethod
    def of(cls, counts: GramCounts, limit: int) -> "Grams":
        kept = np.flatnonzero(counts.holders)
        kept = kept if len(kept) <= _FEW_TERMS else kept[counts.holders[kept] > 1]
        kept = kept[np.argsort(-counts.holders[kept].astype(np.int64), kind="stable")][
            : min(limit, MAX_TERMS)
        ]
        idf = np.log((1 + counts.texts) / (1 + counts.holders[kept])) + 1
        return cls(kept.astype(np.int32), idf.astype(np.float32))

    @property
    def parts(self) -> np.ndarray:
        """The part of each column."""
        return self.buckets // (BUCKETS // PARTS)

    @cached_property
    def _places(self) -> np.ndarray:
        """The column of each bucket, or one past the last."""
        places = np.full(BUCKETS, len(self.buckets), np.uint32)
        places[self.buckets] = np.arange(len(self.buckets))
        return places

    @cached_property
    def _own(self) -> threading.local:
        return threading.local()

    def encode_runs(self, texts: pa.Array) -> Iterator[TermRows]:
        """A few texts at a time, so that their terms stay in the cache. Each is valid until the next."""
        own = vars(self._own)
        for data, offsets in _folded(texts):
            capacity = (6 * np.minimum(np.diff(offsets), MAX_TEXT_BYTES) + 8).sum()
            if "slots" not in own:
                own["slots"] = np.pad(self.idf[:, None], (0, 1))
            if len(own.get("values", ())) < capacity:
                own["columns"], own["values"] = (
                    np.empty(2 * capacity, np.uint32),
                    np.empty(2 * capacity, np.float32),
                )
            run = TermRows(np.zeros(PARTS * (len(offsets) - 1) + 1, np.int64), own["columns"], own["values"])
            _weigh_terms(data, offsets, _room_for(offsets), self._places, own["slots"], run)
            yield TermRows(run.bounds, run.columns[: run.bounds[-1]], run.values[: run.bounds[-1]])

    def encode(self, texts: pa.Array) -> TermRows:
        capacity = 6 * (pc.sum(pc.binary_length(texts)).as_py() or 0) + 8 * len(texts)  # pages cost once used
        columns, values = np.empty(capacity, np.uint32), np.empty(capacity, np.float32)
        bounds, end = [np.zeros(1, np.int64)], 0
        for run in self.encode_runs(texts):
            start, end = end, end + len(run.values)
            if end > len(values):  # normalising can lengthen a text
                columns, values = np.resize(columns, 2 * end), np.resize(values, 2 * end)
            columns[start:end], values[start:end] = run.columns, run.values
            bounds.append(run.bounds[1:] + start)
        return TermRows(np.concatenate(bounds), columns[:end], values[:end])
