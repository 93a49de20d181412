"""Detecting the format of a source of word vectors, and the files that it consists of."""

import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from sparkpool.errors import did_you_mean
from sparkpool.store.location import Location, PathLike
from sparkpool.vectors import hub
from sparkpool.vectors.embedding_table import read_subwords, table_name
from sparkpool.vectors.file_bytes import Unreadable, decompressed, reading
from sparkpool.vectors.parquet_table import read_parquet
from sparkpool.vectors.table import WordVectors
from sparkpool.vectors.word2vec import FORMATS, read_word2vec

_STATIC_FOLDER = "0_StaticEmbedding"  # where sentence-transformers keeps a static model
_NOT_VECTORS = re.compile(r"__MACOSX/.*|(.*/)?(\.[^/]*|(readme|licen[cs]e)[^/]*|[^/]*\.json|)", re.I | re.S)
PYTORCH = (
    "It holds PyTorch weights, which are pickles, and loading a pickle can run any code. If you trust it, "
    "load it with transformers, and call save_pretrained(FOLDER) on the model and on its tokenizer."
)


@dataclass(frozen=True)
class _Found:
    """A source's files, and the function that reads them into a scratch folder."""

    files: list[Location]
    read: Callable[[Path], WordVectors]


def read_vectors(source: PathLike, scratch: Path, revisions: hub.Revisions | None = None) -> WordVectors:
    """Read word vectors from a path, a URI or hf:ORG/NAME. Their matrix is written to a file in `scratch`."""
    with reading(f"the vectors in {hub.shown(source)}"):
        return _find(str(source), revisions).read(scratch)


def source_stamps(source: PathLike, revisions: hub.Revisions | None = None) -> list[dict[str, Any]]:
    """`hub.stamps_of` the files that `read_vectors` would read."""
    with reading(f"the vectors in {hub.shown(source)}"):
        stamps = hub.stamps_of(str(source), _find(str(source), revisions).files)
        if str(source).startswith(hub.PREFIX) or Location.of(source).exists():
            return stamps
        return [{**stamps[0], "path": hub.shown(source)}]  # The source is a member of a zip file.


def _choose_on_hub(get: hub.Get) -> hub.Files:
    """Download only the tokenizer and the one weights file that holds the embedding table."""
    for folder in ("", f"{_STATIC_FOLDER}/"):
        if tokenizer := get(f"{folder}tokenizer.json"):
            weights = get(f"{folder}model.safetensors")
            if not weights and (index := get(f"{folder}model.safetensors.index.json")):
                shards = json.loads(index.read_bytes())["weight_map"]
                weights = get(folder + shards[table_name(shards)])
            if weights:
                return {"tokenizer": tokenizer, "weights": weights}
    raise Unreadable("The model lacks tokenizer.json or safetensors weights. Choose one that has both.")


def _find(source: str, revisions: hub.Revisions | None) -> _Found:
    if source.startswith(hub.PREFIX):
        return _subwords(*hub.fetch(source, _choose_on_hub, revisions).values())
    location = Location.of(source)
    if location.is_folder():
        return _find_in_folder(location)
    if location.exists():
        return _Found([location], partial(_read_file, location, None))
    inside = re.fullmatch(r"(.*?\.zip)/(.+)", location.path, re.I | re.S)
    if inside and (archive := Location(inside[1], location.root, location.query)).info().is_file:
        return _Found([archive], partial(_read_file, archive, inside[2]))
    siblings = location.parent.children() if location.parent.is_folder() else []
    hint = did_you_mean(location.name, [sibling.name for sibling in siblings])
    if not hint and re.fullmatch(r"\w[\w.-]*/[\w.-]+", source):
        hint = f" For a model on the Hugging Face hub, write hf:{source}."
    raise Unreadable(f"There is no such file or folder.{hint or ' Check --vectors.'}")


def _subwords(tokenizer: Location, *weights: Location) -> _Found:
    return _Found([tokenizer, *weights], partial(read_subwords, tokenizer, list(weights)))


def _find_in_folder(folder: Location) -> _Found:
    children = [child for child in folder.children() if not child.name.startswith((".", "_"))]
    # An installed spaCy package keeps the model one level down, in NAME-VERSION.
    models = [folder, *(child for child in children if child.name.startswith(f"{folder.name}-"))]
    for vocab in (folder, *(model / "vocab" for model in models)):
        if (vocab / "key2row").exists():
            from sparkpool.vectors import spacy_model  # Importing it loads numba, which is slow.

            return _Found(
                [vocab / name for name in spacy_model.FILES], partial(spacy_model.read_spacy, vocab)
            )
    for place in (folder, folder / _STATIC_FOLDER):
        if weights := _files_ending_in(place, ".safetensors"):
            if not (place / "tokenizer.json").exists():
                raise Unreadable(
                    "It has weights but no tokenizer.json. Write one with "
                    "transformers.AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)."
                )
            return _subwords(place / "tokenizer.json", *weights)
    if tables := _files_ending_in(folder, ".parquet") or _files_ending_in(folder / "data", ".parquet"):
        return _Found(tables, partial(read_parquet, tables))
    if any(child.name.startswith("pytorch_model") for child in children):
        raise Unreadable(PYTORCH)
    names = ", ".join(child.name for child in children[:8]) + ", ..." * (len(children) > 8)
    raise Unreadable(f"It is a folder that holds {names or 'nothing'}. {FORMATS}")


def _files_ending_in(folder: Location, ending: str) -> list[Location]:
    children = folder.children() if folder.is_folder() else []
    return [
        child for child in children if child.name.endswith(ending) and not child.name.startswith((".", "_"))
    ]


def _read_file(location: Location, member: str | None, scratch: Path) -> WordVectors:
    """Read a single file, or a `member` of a zip file. The format is detected from the first bytes."""
    with location.open() as file:
        magic = file.read(5)
        file.seek(0)
        if magic == b"PAR1\x15":
            return read_parquet([location], scratch)
        if member is None and not magic.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            return read_word2vec(decompressed(file), scratch)
        try:
            archive = zipfile.ZipFile(file)
            entry = archive.getinfo(_choose_member(location, archive.namelist(), member))
            if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is not compressed with deflate")
            stream = archive.open(entry)
        except (RuntimeError, ValueError) as error:  # a password, a rare compression or a damaged name
            raise Unreadable(f"The zip file cannot be opened ({error}). Unpack it first.") from error
        with archive, stream:
            return read_word2vec(stream, scratch)


def _choose_member(archive: Location, names: list[str], member: str | None) -> str:
    if any(name.endswith("/data.pkl") for name in names):
        raise Unreadable(PYTORCH)
    candidates = [name for name in names if not _NOT_VECTORS.fullmatch(name)]
    if member in names or (member is None and len(candidates) == 1):
        return member or candidates[0]
    if not candidates:
        raise Unreadable(f"The zip file holds no vectors. {FORMATS}")
    raise Unreadable(
        f"The zip file holds {', '.join(candidates[:20])}. "
        f"Choose one, as in --vectors {archive}/{candidates[-1]}"
    )
