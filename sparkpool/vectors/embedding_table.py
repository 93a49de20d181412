"""Reading the embedding table of a transformer or a Model2Vec model, from safetensors and tokenizer.json."""

import json
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sparkpool.store.location import Location
from sparkpool.vectors.file_bytes import Unreadable
from sparkpool.vectors.table import NO_ROW, MatrixFile, WordVectors, check_size, row_blocks

# These are tried in order, since an encoder-decoder model may hold the table under several names.
_TABLE_NAMES = (
    r"embeddings|embedding\.weight",
    r"(.*\.)?(word_embeddings?|shared|wte|tok_embeddings|embed_in)\.weight",
    r"(.*\.)?embed_tokens\.weight",
)
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "I32": "<i4", "I16": "<i2"}
_TYPES |= {"I8": "i1", "U64": "<u8", "U32": "<u4", "U16": "<u2", "U8": "u1"}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit


@dataclass(frozen=True)
class _Tensor:
    """A tensor in a safetensors file.

    The safetensors library is not used, because it cannot read part of a remote file, or bfloat16 without
    PyTorch.
    """

    file: Location
    kind: str
    shape: tuple[int, ...]
    start: int

    def read(self, part: slice = slice(None)) -> np.ndarray:
        """Read a range of rows. bfloat16 is widened to float32."""
        if self.kind not in _TYPES:
            raise Unreadable(
                f"Its embeddings are stored as {self.kind}. Save the model in float32 or float16."
            )
        rows, dtype = range(self.shape[0])[part], np.dtype(_TYPES[self.kind])
        row_bytes = math.prod(self.shape[1:]) * dtype.itemsize
        with self.file.open() as file:
            if self.start + self.shape[0] * row_bytes > file.size():
                raise Unreadable(f"{self.file.name} is cut off. Fetch it again.")
            values = np.frombuffer(
                file.read_at(len(rows) * row_bytes, self.start + rows.start * row_bytes), dtype
            )
        if self.kind == "BF16":
            values = (values.astype(np.uint32) << 16).view(np.float32)
        return values.reshape(len(rows), *self.shape[1:])


def _tensors_in(location: Location) -> dict[str, _Tensor]:
    """Parse and check the header of a safetensors file."""
    with location.open() as file:
        size = int.from_bytes(file.read(8), "little")
        try:
            entries = json.loads(file.read(size if size <= _MAX_HEADER_BYTES else 0))
            entries.pop("__metadata__", None)
            tensors = {}
            for name, entry in entries.items():
                kind, shape, (start, stop) = str(entry["dtype"]), tuple(entry["shape"]), entry["data_offsets"]
                if not all(type(number) is int and number >= 0 for number in (*shape, start, stop)):
                    raise ValueError(name)
                if kind in _TYPES and stop - start != math.prod(shape) * np.dtype(_TYPES[kind]).itemsize:
                    raise ValueError(name)
                tensors[name] = _Tensor(location, kind, shape, 8 + size + start)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            raise Unreadable(
                f"{location.name} is cut off, damaged or only a Git LFS pointer. Fetch it again."
            ) from error
    return tensors


def table_name(names: Iterable[str]) -> str:
    """The name of the tensor that holds a model's input embeddings."""
    names = sorted(names)
    for pattern in _TABLE_NAMES:
        if found := next((name for name in names if re.fullmatch(pattern, name)), None):
            return found
    raise Unreadable(
        f"None of its tensors ({', '.join(names[:5])[:300]}{', ...' * (len(names) > 5)}) is known as a "
        "table of token vectors. Save that table alone, under the name embeddings."
    )


def token_ids(definition: str, table_rows: int) -> tuple[int, int | None]:
    """The number of embedding rows that belong to tokens, and the id of the unknown token, if any."""
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_str(definition)
        model = json.loads(definition)["model"]
    except Exception as error:  # The library raises plain Exception.
        raise Unreadable(f"Its tokenizer.json cannot be loaded ({error}). Fetch it again.") from error
    if (needed := tokenizer.get_vocab_size(with_added_tokens=False)) > table_rows:
        raise Unreadable(
            f"Its tokenizer has {needed:,} tokens, but its embedding table only {table_rows:,}. "
            "Use the files of one model."
        )
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    return min(table_rows, max(tokenizer.get_vocab().values(), default=-1) + 1), unknown


def read_subwords(tokenizer: Location, weight_files: list[Location], scratch: Path) -> WordVectors:
    tensors = {name: tensor for file in weight_files for name, tensor in _tensors_in(file).items()}
    name = table_name(tensors)
    table = tensors[name]
    if len(table.shape) != 2:
        raise Unreadable(
            f"Its tensor {name} has the shape {table.shape}, but embeddings need two axes. Check --vectors."
        )
    stem = name.removesuffix("weight")
    is_scaled = any(other.startswith(stem) and re.search("scale|SCB", other) for other in tensors)
    if is_scaled or (table.kind[0] in "IU" and table.kind != "I8"):  # Model2Vec's int8 needs no scale.
        raise Unreadable(
            f"Its embeddings are quantised ({name} is {table.kind}), so their numbers are packed or scaled. "
            "Use the model that it was made from, in float32, float16 or bfloat16."
        )
    check_size(*table.shape)
    rows, weights = _model2vec_parts(tensors, table.shape[0])
    definition = tokenizer.read_bytes().decode("utf-8-sig", errors="replace")
    count, unknown = token_ids(definition, len(rows))

    if weights is None:
        blocks = (table.read(part) for part in row_blocks(*table.shape))
    else:  # Tokens that share a row may differ in weight, so each gets its own row.
        whole, mapping, rows = table.read(), rows, np.arange(len(rows))
        blocks = (
            whole[mapping[part]] * weights[part, None] for part in row_blocks(len(rows), table.shape[1])
        )
    matrix = MatrixFile(scratch, None)
    for block in blocks:
        matrix.add(block)
    rows = matrix.finish(np.where(np.arange(count) == unknown, NO_ROW, rows[:count]))
    facts = {"format": "safetensors", "tensor": name, "words": count, "zero_rows": matrix.zero_rows}
    return WordVectors(matrix.path, None, rows, definition, facts)


def _model2vec_parts(tensors: dict[str, _Tensor], table_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Each token's row in the embedding table, and its weight if the model has weights.

    Model2Vec can store a `mapping` from tokens to shared rows, and `weights` that scale each token's vector.
    """
    mapping, weights = tensors.get("mapping"), tensors.get("weights")
    shape = mapping.shape if mapping else (table_rows,)
    if len(shape) == 1 and (weights is None or weights.shape == shape):
        check_size(shape[0])
        rows = mapping.read() if mapping else np.arange(table_rows)
        if rows.dtype.kind in "iu" and ((rows >= 0) & (rows < table_rows)).all():
            return rows.astype(np.int64), weights.read().astype(np.float64) if weights else None
    raise Unreadable("Its mapping or weights do not fit its embeddings. Save the model again with model2vec.")
