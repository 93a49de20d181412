"""What all readers of word vectors share: their result, the writer of its matrix, and the size limits."""

import codecs
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.progress import advance, log
from sparkpool.vectors.file_bytes import BLOCK_BYTES, Unreadable, excerpt

MAX_WORDS = 20_000_000
MAX_DIMENSIONS = 16_384
MAX_VOCABULARY_BYTES = 1_000_000_000  # A lexicon has 32-bit offsets, and up to two spellings of each word.
MAX_VALUE = 1e15  # The square of a value must fit in float32.
NO_ROW = -1

WordBlock = tuple[list[bytes], np.ndarray]  # UTF-8 words, and their vectors as (words, dimensions)


@dataclass(frozen=True, eq=False)
class WordVectors:
    matrix_file: Path  # a .npy file of float32 (rows, dimensions), without zero or unused vectors
    words: pa.LargeStringArray | None  # in the source's order; None for subwords, which have `tokenizer_json`
    rows: np.ndarray  # int32: the matrix row of each word or token id, or NO_ROW
    tokenizer_json: str | None
    facts: dict[str, Any]  # for the manifest


def check_size(words: int, dimensions: int = 1) -> None:
    if words > MAX_WORDS:
        raise Unreadable(f"It has {words:,} words, and the limit is {MAX_WORDS:,}. Keep the commonest words.")
    if not 0 < dimensions <= MAX_DIMENSIONS:
        raise Unreadable(f"Its vectors have {dimensions:,} dimensions. Use 1 to {MAX_DIMENSIONS:,}.")


def row_blocks(rows: int, dimensions: int) -> Iterable[slice]:
    step = max(1, BLOCK_BYTES // (4 * dimensions))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


class MatrixFile:
    """Writes a source's vectors to a .npy file block by block. `finish` then removes the unusable ones."""

    def __init__(self, scratch: Path, total: int | None) -> None:
        self.path, self._total = scratch / "vectors.npy", total
        self.rows = self.zero_rows = self._dimensions = 0
        self._nonzero = [np.zeros(0, bool)]
        self.path.write_bytes(b"")
        self._start = self._write_header(0)

    def _write_header(self, rows: int) -> int:
        """Return the header's length. NumPy pads it, so it can be rewritten once the shape is known."""
        header = {"descr": "<f4", "fortran_order": False, "shape": (rows, self._dimensions)}
        with self.path.open("r+b") as file:
            np.lib.format.write_array_header_1_0(file, header)
            return file.tell()

    def add(self, block: np.ndarray, name_of: Callable[[int], str] | None = None) -> None:
        """Check and append vectors. For error messages, `name_of` may describe a row of the block."""
        self._dimensions = block.shape[1]
        check_size(self.rows + len(block), self._dimensions)
        with np.errstate(over="ignore", invalid="ignore"):
            block = np.ascontiguousarray(block, "<f4")
            largest = np.abs(block).max(axis=1)
            in_range = largest <= MAX_VALUE
        if not in_range.all():
            bad = int(in_range.argmin())
            name = name_of(bad) if name_of else f"row {self.rows + bad:,}"
            value = f"{largest[bad]:g}".replace("nan", "NaN")
            raise Unreadable(
                f"The vector of {name} holds {value}, but numbers must be finite and at most "
                f"{MAX_VALUE:g} in size. Remove that vector, or fetch the file again."
            )
        with self.path.open("ab") as file:
            file.write(block.data)
        self._nonzero.append(largest > 0)
        self.rows += len(block)
        advance("Reading the vectors", self.rows, self._total)

    def finish(self, rows: np.ndarray) -> np.ndarray:
        """Remove the vectors that are all zeros or that no word uses.

        `rows` has each word's row in the file, or NO_ROW. The result has each word's row afterwards.
        """
        is_nonzero = np.concatenate(self._nonzero)
        is_used = np.bincount(rows[rows != NO_ROW], minlength=self.rows) > 0
        is_kept = is_nonzero & is_used
        self.zero_rows = int((~is_nonzero).sum())
        if not is_kept.any():
            raise Unreadable("It has no vectors, or only vectors of zeros. Check --vectors.")
        self._compact(is_kept)
        new_rows = np.where(is_kept, np.cumsum(is_kept) - 1, NO_ROW)
        return np.where(rows == NO_ROW, NO_ROW, new_rows[rows]).astype(np.int32)

    def _compact(self, is_kept: np.ndarray) -> None:
        """Move the kept rows up over the others. It is done in place, since the file may take gigabytes."""
        row_bytes, write_at = 4 * self._dimensions, self._start
        with self.path.open("r+b") as file:
            for part in row_blocks(self.rows, self._dimensions):
                keeps, read_at = is_kept[part], self._start + part.start * row_bytes
                is_in_place = read_at == write_at and keeps.all()
                if not is_in_place:
                    file.seek(read_at)
                    block = np.frombuffer(file.read(len(keeps) * row_bytes), "<f4").reshape(len(keeps), -1)
                    file.seek(write_at)
                    file.write(block[keeps].tobytes())
                write_at += int(keeps.sum()) * row_bytes
            file.truncate(write_at)
        self._write_header(int(is_kept.sum()))


class _Decoder:
    """Decodes words, and tells a few damaged words from a file in another encoding.

    The word2vec tool truncates long words, sometimes inside a character. Such a word keeps a replacement
    character, so that it cannot be mistaken for a shorter word.
    """

    def __init__(self) -> None:
        self.damaged = 0
        self._valid_non_ascii = 0
        self._other_encoding: list[bytes] = []  # words that truncation cannot explain

    def decode(self, word: bytes) -> str:
        try:
            text = word.decode()
        except UnicodeDecodeError:
            self.damaged += 1
            if not _is_cut_off_utf8(word):
                self._other_encoding.append(word[:61])  # An excerpt shows no more than that.
            return word.decode(errors="replace")
        if not text.isascii():
            self._valid_non_ascii += 1
        return text

    def check_encoding(self) -> None:
        """Refuse the file if it has more words in another encoding than words that show it to be UTF-8.

        ASCII words show nothing, since they are the same in most encodings.
        """
        if len(self._other_encoding) > self._valid_non_ascii:
            raise Unreadable(
                f"Its words are not UTF-8, such as {excerpt(self._other_encoding[0])}. "
                "Save the file as UTF-8; if it is binary, check the dimension in its header."
            )


def _is_cut_off_utf8(word: bytes) -> bool:
    """Whether the only fault of an invalid word is that its last character is unfinished."""
    try:
        codecs.getincrementaldecoder("utf-8")().decode(word, final=False)
    except UnicodeDecodeError:
        return False
    return True


def gather_words(blocks: Iterable[WordBlock], scratch: Path, format: str, claimed: int | None) -> WordVectors:
    """Collect blocks of words and their vectors. `claimed` is the number of words in the header, if any."""
    matrix, decoder, parts, size = MatrixFile(scratch, claimed), _Decoder(), [], 0
    for raw, block in blocks:
        if not raw:
            continue
        matrix.add(block, lambda row: f"{excerpt(raw[row])} (word {matrix.rows + row + 1:,})")  # noqa: B023
        parts.append(pa.array(map(decoder.decode, raw), pa.large_string()))
        size += parts[-1].nbytes
        if size > MAX_VOCABULARY_BYTES:
            raise Unreadable(
                f"Its words take more than the limit of {MAX_VOCABULARY_BYTES:,} bytes. Keep fewer."
            )
    if claimed is not None and claimed != matrix.rows:
        advice = "It is probably cut off: fetch it again, or correct" if matrix.rows < claimed else "Correct"
        raise Unreadable(
            f"Its header says {claimed:,} words, but it has {matrix.rows:,}. {advice} the header."
        )
    decoder.check_encoding()

    words = pa.chunked_array(parts, pa.large_string()).combine_chunks()
    parts.clear()
    distinct = pc.dictionary_encode(words)  # This numbers the words in order of first appearance.
    firsts = np.unique(distinct.indices.to_numpy(), return_index=True)[1]
    rows = matrix.finish(firsts)
    repeated = len(words) - len(firsts)
    if repeated:
        log.warning("Repeated words in the vectors: %s. The first vector of each is used.", f"{repeated:,}")
    if decoder.damaged:
        log.warning(
            "Words in the vectors that are not valid UTF-8 and match no text: %s.", f"{decoder.damaged:,}"
        )
    facts = {
        "format": format,
        "words": len(firsts),
        "repeated_words": repeated,
        "damaged_words": decoder.damaged,
        "zero_rows": matrix.zero_rows,
    }
    return WordVectors(matrix.path, distinct.dictionary, rows, None, facts)
