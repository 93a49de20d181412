"""Reading word2vec's binary and text formats.

fastText's .vec is the text format, and GloVe's is the text format without its header line.
"""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.progress import log
from sparkpool.vectors.file_bytes import MAX_LINE_BYTES, Unreadable, blocks_of, excerpt, line_blocks
from sparkpool.vectors.table import (
    MAX_DIMENSIONS,
    MAX_VALUE,
    WordBlock,
    WordVectors,
    check_size,
    gather_words,
)

_HEADER = re.compile(rb"\s*(\d{1,30})[ \t]+(\d{1,30})[ \t]*(\r*\n|\r|\Z)")
_NUMBER = re.compile(rb"[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I)
_FIRST_LINE = re.compile(rb"\s*([^\r\n]*)")
_CONTROL = re.compile("[\x00-\x08\x0e-\x1f\ufffd]")
_TEXT_AND_SPACE = re.compile(rb"(?:[ -~]|[\xc2-\xf4][\x80-\xbf]{1,3})* ")

FORMATS = (
    "--vectors takes a word2vec, GloVe, fastText .vec or Parquet file, a spaCy model's folder, "
    "a folder with tokenizer.json and a .safetensors file, or hf:ORG/NAME."
)
_SAVE = '.save_word2vec_format("vectors.bin", binary=True)'
# The first bytes of files that are not supported, and how to convert each.
_FOREIGN = {
    rb"\x80[\x02-\x05]|\(dp\d+\n|ccopy_reg\n": (
        "It is a Python pickle, and loading a pickle can run any code. If it is a gensim model that you "
        f"trust, convert it: gensim.models.KeyedVectors.load(PATH){_SAVE}. "
        "For a full model, put .wv after load(PATH)."
    ),
    rb"\xba\x16\x4f\x2f": (
        "It is a fastText .bin model. Use the .vec file that is published with it, or convert it: "
        f"gensim.models.fasttext.load_facebook_vectors(PATH){_SAVE}."
    ),
    rb"\x93NUMPY": "It is a NumPy array, which has no words. Save a Parquet table of word and vector.",
    rb'.{4}\0{4}\{"': "It is a .safetensors file. Give its folder, which must also hold tokenizer.json.",
    rb"version https://git-lfs": "It is a Git LFS pointer. Run `git lfs pull` to get the file itself.",
    rb"\s*<(!(?i:doctype) |html[^\n]*>\s*<)": "It is a web page, so the download failed. Fetch it again.",
    rb"7z\xbc\xaf|.{257}ustar(  )?\0": "It is a 7z or tar archive. Unpack it first.",
    rb"\x1f\x8b|\xfd7zXZ|PK\x03\x04|PAR1\x15": "It is one compressed file inside another. Unpack it first.",
}


def read_word2vec(stream: IO[bytes], scratch: Path) -> WordVectors:
    blocks = blocks_of(stream)
    head = next(blocks, b"")
    for magic, message in _FOREIGN.items():
        if re.match(magic, head[:512], re.S):
            raise Unreadable(message)
    header = _HEADER.match(head)
    body = head[header.end() :] if header else _without_labels(head)
    blocks = itertools.chain([body], blocks)
    first_line = _FIRST_LINE.match(body)[1]  # type: ignore[index]  # it matches anything
    found = _trailing_numbers(first_line)
    if header is None:
        if not found:
            start = f"It starts with {excerpt(first_line)}, not with a word and its numbers"
            raise Unreadable(f"{start if first_line else 'It is empty'}. {FORMATS}")
        check_size(0, found)
        _refuse_missing_words(body)
        return gather_words(_text_rows(blocks, found, 1), scratch, "glove", None)
    count, dimensions = int(header[1]), int(header[2])
    check_size(count, dimensions)
    if found < dimensions and _CONTROL.search(body[:4096].decode(errors="replace")[:1000]):
        return gather_words(_binary_rows(blocks, dimensions), scratch, "word2vec-binary", count)
    rows = _text_rows(blocks, dimensions, 1 + header[0].count(b"\n"))
    return gather_words(rows, scratch, "word2vec-text", count)


def _without_labels(head: bytes) -> bytes:
    """Remove a header of numbered columns, such as `word 0 1 2`, which pandas writes.

    A blank line takes its place, so that error messages still give the right line numbers.
    """
    line = _FIRST_LINE.match(head)[1]  # type: ignore[index]
    fields = line.split(None, MAX_DIMENSIONS + 1)
    labels = fields if fields[:2] == [b"0", b"1"] else fields[1:]
    is_clear = len(labels) > 2 or (labels and fields[0].lower() == b"word")  # `a 0 1` may be a real vector.
    if not is_clear or labels != [b"%d" % place for place in range(len(labels))]:
        return head
    log.warning("The first line of the vectors is skipped as a header: %s.", excerpt(line))
    return head.replace(line, b"", 1)


def _refuse_missing_words(head: bytes) -> None:
    """Refuse lines that hold only numbers. Lines that start with an integer pass, since it may be an id."""
    lines = itertools.islice(re.finditer(rb"(\S+)[^\r\n]*", head), 100)
    words = [line[1] for line in lines]
    if all(map(_NUMBER.fullmatch, words)) and not all(map(bytes.isdigit, words)):
        raise Unreadable(
            "Its lines hold numbers but no words. Start each line with its word. "
            "If the first numbers are the words, add a first line with the number of words and the dimension."
        )


def _trailing_numbers(line: bytes) -> int:
    """How many numbers a line ends with, not counting its first field."""
    fields = line.rsplit(None, 4 * MAX_DIMENSIONS)[1:]
    return sum(1 for _ in itertools.takewhile(_NUMBER.fullmatch, reversed(fields)))


def _binary_rows(blocks: Iterator[bytes], dimensions: int) -> Iterator[WordBlock]:
    """Parse records of a word, a space and float32 numbers. The C tool adds a line feed, and gensim does not.

    A space inside a word would shift the record, so that the rest of the word is read as the start of its
    vector. A vector that starts with text and a space is therefore checked more closely.
    """
    size, rest, done = 4 * dimensions, b"", 0
    word = b""
    for block in blocks:
        data, at = rest + block, 0
        view, vectors = memoryview(data), []
        words: list[bytes] = []
        while (space := data.find(b" ", at, max(0, len(data) - size))) >= 0:
            before, word = word, data[at:space].lstrip(b"\n")
            if b"\n" in word:
                raise _space_in_word_error(before, done + len(words))
            words.append(word)
            at = space + 1 + size
            vectors.append(view[space + 1 : at])
            if text := _TEXT_AND_SPACE.match(data, space + 1, at):
                # A shift by a multiple of 4 bytes leaves the numbers finite, so look for the space at their
                # ends.
                is_shifted = b" " in text[0][3::4] and data[at : at + 1] != b"\n"
                if is_shifted or not (np.abs(np.frombuffer(vectors[-1], "<f4")) <= MAX_VALUE).all():
                    raise _space_in_word_error(word, done + len(words))
        yield words, np.frombuffer(b"".join(vectors), "<f4").reshape(-1, dimensions)
        rest, done = data[at:], done + len(words)
        if len(rest) > MAX_LINE_BYTES:
            break
    if rest.strip() or len(rest) > MAX_LINE_BYTES:
        raise Unreadable(
            f"It is cut off or damaged after {done:,} words, or its vectors do not have the {dimensions:,} "
            "dimensions that its header says, or its last word holds a space. Fetch it again, correct the "
            "header, or save it as text."
        )


def _space_in_word_error(start: bytes, number: int) -> Unreadable:
    return Unreadable(
        f"Word {number:,}, which starts with {excerpt(start)}, seems to hold a space, which ends a word in "
        "the binary format. Save the vectors as text. If it holds none, check the dimension in the header."
    )


def _text_rows(blocks: Iterator[bytes], dimensions: int, first_line: int) -> Iterator[WordBlock]:
    for first, lines in line_blocks(blocks, first_line):
        parsed = _parse_lines(lines, dimensions)
        if parsed is not None:
            yield parsed
            continue
        while len(lines) > 1:  # Bisect to find the first bad line.
            half = len(lines) // 2
            if _parse_lines(lines[:half], dimensions) is None:
                lines = lines[:half]
            else:
                first, lines = first + half, lines[half:]
        raise Unreadable(
            f"Line {first:,} should be a word and {dimensions:,} numbers, but ends in "
            f"{_trailing_numbers(lines[0]):,}: {excerpt(lines[0])}. The file is cut off or ragged, "
            "or its first line is wrong. Correct the line, or fetch the file again."
        )


def _parse_lines(lines: list[bytes], dimensions: int) -> WordBlock | None:
    """Parse a block of lines, or return None if any is bad.

    Fields are split from the right, since a word may contain spaces.
    """
    # Viewing the bytes as strings skips UTF-8 validation, which these ASCII functions do not need.
    filled = pa.array([line for line in map(bytes.rstrip, lines) if line], pa.binary()).view(pa.string())
    fields = pc.ascii_split_whitespace(filled, max_splits=dimensions, reverse=True)
    if len(fields.values) != len(filled) * (dimensions + 1):
        return None
    is_number = np.tile(np.arange(dimensions + 1) > 0, len(filled))
    try:
        numbers = fields.values.filter(is_number).cast(pa.float32())
    except (pa.ArrowInvalid, UnicodeDecodeError):  # Arrow's error may quote invalid bytes.
        return None
    words = [word.strip() for word in fields.values.filter(~is_number).view(pa.binary()).to_pylist()]
    for row, word in enumerate(words):
        if len(parts := word.split()) > 1 and not _is_phrase(parts, fields[row].values[1:]):
            return None
    return words, numbers.to_numpy().reshape(-1, dimensions)


def _is_phrase(parts: list[bytes], vector: pa.Array) -> bool:
    """Whether the fields before a vector form a phrase, rather than surplus numbers or a second record."""
    if sum(part.lstrip(b"-")[:1].isdigit() for part in parts[1:]) >= np.clip(len(vector), 2, 5):
        return False
    # In "Windows 7 0.25 -0.5", the 7 belongs to the word, because all the vector's numbers have a point.
    if parts[-1].isdigit():
        return all("." in number for number in vector.to_pylist())
    return not _NUMBER.fullmatch(parts[-1])
