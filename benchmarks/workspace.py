"""The corpora and models of the speed benchmarks, each made once and kept in a work folder."""

import argparse
import io
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import corpora
from benchmarks.measure import code_id
from sparkpool import Encoder
from sparkpool.cli.main import main

COMMAND = (sys.executable, "-m", "sparkpool")
LAST_RELEASE = "59b5c48"
MINILM = "hf:sentence-transformers/all-MiniLM-L6-v2"


def command(*arguments: object, on_spark: bool = False) -> dict[str, Any]:
    """Run a sparkpool command in this process; `on_spark`, in the active session if there is one."""
    with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
        code = main([*map(str, arguments), "--json"], on_spark=on_spark)
    if code:
        raise RuntimeError(err.getvalue())
    return json.loads(out.getvalue())


def minilm_in_model2vec() -> Any:
    from huggingface_hub import hf_hub_download
    from model2vec import StaticModel
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    repository = MINILM.removeprefix("hf:")
    table = load_file(hf_hub_download(repository, "model.safetensors"))["embeddings.word_embeddings.weight"]
    peer = StaticModel(
        table, Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json")), normalize=False
    )
    peer.tokenizer.no_padding()
    peer.tokenizer.no_truncation()
    return peer


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work", type=Path, default="out/bench", help="keeps corpora, models and results")
    parser.add_argument("--data", type=Path, default=os.getenv("SPARKPOOL_DATA"), help="see docs/testing.md")
    parser.add_argument("--vectors", default=os.getenv("SPARKPOOL_LG"), help="default: made-up ones")


class Workspace:
    def __init__(self, flags: argparse.Namespace) -> None:
        self.folder, self.data, self._vectors = flags.work.absolute(), flags.data, flags.vectors
        self.folder.mkdir(parents=True, exist_ok=True)
        self.output = self.folder / "output"

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        path, draft = self.folder / name, self.folder / f"draft-{name}"
        if not path.exists():
            make(draft)
            draft.rename(path)
        return path

    def made_by_this_code(self, name: str, make: Callable[[Path], object]) -> Path:
        return self.made(f"{name}-{code_id()}", make)

    def release(self, commit: str) -> list[str]:
        """What to put before a command so that it imports an earlier release, from this clone's history."""

        def unpack(folder: Path) -> None:
            archive = folder.with_suffix(".zip")
            subprocess.run(["git", "archive", "--output", archive, commit, "sparkpool"], check=True)
            subprocess.run([sys.executable, "-m", "zipfile", "--extract", archive, folder], check=True)
            archive.unlink()

        # The safe path keeps the current folder's package from coming first.
        return ["env", f"PYTHONPATH={self.made(f'release-{commit}', unpack)}", "PYTHONSAFEPATH=1"]

    def corpus(self, kind: str, rows: int) -> Path:
        """short is Parquet; long, fresh and cyrillic are CSV; yahoo is CSV in that corpus's layout."""
        words = corpora.SHORT if kind == "short" else corpora.LONG
        changes = {"fresh": corpora.with_fresh_words(), "cyrillic": _in_cyrillic}

        def make(path: Path) -> Path:
            spliced = corpora.splice(corpora.real_texts(self.data, words), words)
            if kind == "yahoo":
                return corpora.write_like_yahoo(path, spliced, rows)
            return corpora.write_corpus(path, spliced, rows, changes.get(kind, str))

        return self.made(f"{kind}-{rows}.{'parquet' if kind == 'short' else 'csv'}", make)

    @property
    def vectors(self) -> str:
        def make_up(path: Path) -> None:
            words = self.corpus_words()
            _write_table(path, words, np.random.default_rng(0).laplace(size=(len(words), 300)))

        return self._vectors or str(self.made("made-up.parquet", make_up))

    def word_table(self, cyrillic: bool = False) -> Path:
        """The vectors of just the corpora's words: a small table is the peers' best case."""

        def make(path: Path) -> None:
            words = np.array(self.corpus_words(), object)
            matrix = Encoder.load(self.model("mean")).encode([[word] for word in words])
            known = matrix.any(axis=1)
            _write_table(path, list(map(_in_cyrillic if cyrillic else str, words[known])), matrix[known])

        return self.made(f"words{'-cyrillic' * cyrillic}.parquet", make)

    def model(self, method: str, *flags: object, name: str = "", vectors: object = None) -> Path:
        def make(path: Path) -> None:
            command("fit", "--vectors", vectors or self.vectors, "--method", method, *flags, "--model", path)

        return self.made_by_this_code(f"model-{name or method}", make)

    def corpus_words(self) -> list[str]:
        texts = (text for n in (corpora.SHORT, corpora.LONG) for _, text in corpora.real_texts(self.data, n))
        return sorted({word for text in texts for word in re.findall("[a-z0-9]+", text.lower())})

    def record(self, results: dict[str, Any]) -> dict[str, Any]:
        """Add to the folder's results for this code, and return them all."""
        file = self.folder / f"results-{code_id()}.json"
        merged = (json.loads(file.read_text()) if file.exists() else {}) | results
        file.write_text(json.dumps(merged, indent=1))
        print(json.dumps(results), file=sys.stderr, flush=True)
        return merged


def _in_cyrillic(text: str) -> str:
    return text.translate(corpora.TO_CYRILLIC)


def _write_table(path: Path, words: list[str], matrix: np.ndarray) -> None:
    vectors = pa.array(list(matrix.astype(np.float32)), pa.list_(pa.float32()))
    pq.write_table(pa.table({"word": words, "vector": vectors}), path)
