"""Reading word vectors from the `vocab` folder of a spaCy model, without importing spaCy."""

import json
from pathlib import Path

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.hashing import murmur_hashes
from sparkpool.store.location import Location
from sparkpool.vectors.file_bytes import Unreadable
from sparkpool.vectors.table import MatrixFile, WordVectors, check_size, row_blocks

FILES = ("vectors", "key2row", "strings.json", "vectors.cfg")
# The keys of spaCy's built-in symbols are small numbers instead of hashes. Some of the symbols are also
# ordinary words with vectors, such as "number" and "agent".
_FROM_64 = """
    ID ORTH LOWER NORM SHAPE PREFIX SUFFIX LENGTH CLUSTER LEMMA POS TAG DEP ENT_IOB ENT_TYPE HEAD SENT_START
    SPACY PROB LANG ADJ ADP ADV AUX CONJ CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X EOL
    SPACE
"""
_FROM_380 = """
    PERSON NORP FACILITY ORG GPE LOC PRODUCT EVENT WORK_OF_ART LANGUAGE LAW DATE TIME PERCENT MONEY QUANTITY
    ORDINAL CARDINAL acomp advcl advmod agent amod appos attr aux auxpass cc ccomp complm conj cop csubj
    csubjpass dep det dobj expl hmod hyph infmod intj iobj mark meta neg nmod nn npadvmod nsubj nsubjpass
    num number oprd obj obl parataxis partmod pcomp pobj poss possessive preconj prep prt punct quantmod
    relcl rcmod root xcomp acl ENT_KB_ID MORPH ENT_ID IDX _
"""
SYMBOLS = dict(enumerate(_FROM_64.split(), 64)) | dict(enumerate(_FROM_380.split(), 380))


def _words_of(keys: np.ndarray, listed: list[str]) -> pa.LargeStringArray:
    """The string in `listed` that each key stands for, or null if there is none.

    spaCy stores a vector under its word's hash alone, so hashing its list of strings recovers the words.
    """
    strings = pa.array([string.encode(errors="replace") for string in listed], pa.large_binary())
    _, offsets, data = strings.buffers()
    hashes = murmur_hashes(np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64, len(strings) + 1))
    known = np.concatenate([hashes, np.array(list(SYMBOLS), np.uint64)])
    names = pa.concat_arrays([strings.cast(pa.large_string()), pa.array(SYMBOLS.values(), pa.large_string())])
    return names.take(pc.index_in(keys, pa.array(known)))


def read_spacy(vocab: Location, scratch: Path) -> WordVectors:
    try:
        settings = (
            json.loads((vocab / "vectors.cfg").read_bytes()) if (vocab / "vectors.cfg").exists() else {}
        )
        if settings.get("mode") == "floret":
            raise Unreadable(
                "Its vectors are floret n-grams, not words. Use the .vec file that floret writes."
            )
        key2row = msgpack.unpackb((vocab / "key2row").read_bytes(), strict_map_key=False)
        rows = np.fromiter(key2row.values(), np.int64)
        if not len(rows):
            raise Unreadable("This spaCy model has no word vectors. Use one whose name ends in _md or _lg.")
        words = _words_of(np.fromiter(key2row, np.uint64), json.loads((vocab / "strings.json").read_bytes()))
        source = np.load((vocab / "vectors").local_copy(scratch), mmap_mode="r", allow_pickle=False)
        if source.ndim != 2 or source.dtype.kind != "f" or not 0 <= rows.min() <= rows.max() < len(source):
            raise ValueError("key2row does not fit the vectors")
    except (ValueError, TypeError, AttributeError, OverflowError) as error:
        raise Unreadable(
            f"Its vocab folder is cut off or damaged ({error}). Install the model again."
        ) from error
    check_size(max(len(source), len(rows)), source.shape[1])

    words, rows = words.drop_null(), rows[words.is_valid().to_numpy(zero_copy_only=False)]
    matrix = MatrixFile(scratch, len(source))
    for part in row_blocks(*source.shape):
        matrix.add(source[part])
    rows = matrix.finish(rows)
    facts = {
        "format": "spacy",
        "words": len(words),
        "keys_without_word": len(key2row) - len(words),
        "zero_rows": matrix.zero_rows,
    }
    return WordVectors(matrix.path, words, rows, None, facts)
