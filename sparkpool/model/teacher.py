"""A sentence model in ONNX form, run in an engine's tasks."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.errors import SparkpoolError
from sparkpool.progress import advance
from sparkpool.store.location import Location
from sparkpool.vectors import hub
from sparkpool.vectors.embedding_table import token_ids
from sparkpool.vectors.file_bytes import Unreadable, reading
from sparkpool.vectors.table import MAX_WORDS, NO_ROW, MatrixFile, WordVectors

# An 8-bit network comes first: it takes half the time, and errs far less than any table does.
_NETWORKS = [f"{place}model{kind}.onnx" for kind in ("_quantized", "") for place in ("onnx/", "")]
_SETTINGS = ("modules.json", "1_Pooling/config.json", "sentence_bert_config.json", "tokenizer_config.json")
_POOLINGS = {
    "cls": lambda states: states[:, 0],
    "lasttoken": lambda states: states[:, -1],
    "max": lambda states: states.max(axis=1),
    "mean": lambda states: states.mean(axis=1),
}
_MAX_TOKENS = 512
_BATCH_TOKENS = 256  # larger batches fall out of the cache
_TASK_BATCHES = 32


def _choose(get: hub.Get) -> hub.Files:
    network = next(filter(None, map(get, _NETWORKS)), None)
    if not (network and (tokenizer := get("tokenizer.json"))):
        raise Unreadable(
            "It lacks tokenizer.json, or model.onnx or onnx/model.onnx. Give a sentence model that has both, "
            "as in --teacher hf:Xenova/all-MiniLM-L6-v2, or its vectors with --teacher-column."
        )
    settings = {name: file for name in _SETTINGS if (file := get(name))}
    return {"network": network, "tokenizer": tokenizer, **settings}


def _find(source: str, revisions: hub.Revisions) -> hub.Files:
    if source.startswith(hub.PREFIX):
        return hub.fetch(source, _choose, revisions)
    if not (folder := Location.of(source)).is_folder():
        raise Unreadable("There is no such folder. For a model on the Hugging Face hub, write hf:ORG/NAME.")
    return _choose(lambda name: folder / name if (folder / name).exists() else None)


def teacher_stamps(source: str, revisions: hub.Revisions) -> list[dict[str, Any]]:
    """What a manifest keeps to tell whether the teacher has changed."""
    with reading(f"the teacher {hub.shown(source)}"):
        return hub.stamps_of(source, _find(source, revisions).values())


class Teacher:
    def __init__(self, source: str, engine: Engine, work: Path, revisions: hub.Revisions) -> None:
        import tokenizers

        self._engine = engine
        with reading(f"the teacher {hub.shown(source)}"):
            files = _find(source, revisions)
            files["network"].link_to(Location.of(network := work / "teacher.onnx"))
            self._definition = files["tokenizer"].read_bytes().decode("utf-8-sig")
            self._vocabulary, self._unknown = token_ids(self._definition, MAX_WORDS)
            self._tokenizer = tokenizers.Tokenizer.from_str(self._definition)
            modules, pooling, own, general = (_settings_in(files.get(name)) for name in _SETTINGS)
        self.max_tokens: int = min(
            own.get("max_seq_length")
            or (self._tokenizer.truncation or {}).get("max_length")
            or general.get("model_max_length")
            or _MAX_TOKENS,
            _MAX_TOKENS,
        )
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens)
        chosen = " ".join(value if isinstance(value, str) else key for key, value in pooling.items() if value)
        self.pooling = next((name for name in _POOLINGS if name in chosen), "mean")
        has_head = any(module.get("type", "").endswith(".Dense") for module in modules)
        self._task = partial(_embed, engine.share(network), None if has_head else self.pooling)

    def _encodings(self, texts: Sequence[str]) -> Iterator[Any]:
        for start in range(0, len(texts), 1024):
            yield from self._tokenizer.encode_batch(texts[start : start + 1024])

    def read_parts(self, texts: Sequence[str]) -> list[str]:
        """Each text up to the teacher's length limit."""
        return [
            text[: max(stop for _, stop in found.offsets)] if len(found) == self.max_tokens else text
            for text, found in zip(texts, self._encodings(texts), strict=True)
        ]

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        ids = [np.array(found.ids or [0], np.int32) for found in self._encodings(texts)]
        return self._run(ids, "The teacher reads the texts")

    def token_vectors(self, work: Path) -> WordVectors:
        """A table of what the teacher makes of each of its tokens alone."""
        probe = self._tokenizer.encode("a")
        own = np.flatnonzero(np.equal(probe.special_tokens_mask, 0))
        before, after = (probe.ids[: own[0]], probe.ids[own[-1] + 1 :]) if len(own) else ([], [])
        rows = np.arange(self._vocabulary)
        vectors = self._run(
            [np.array([*before, row, *after]) for row in rows], "The teacher reads its tokens"
        )
        matrix = MatrixFile(work, len(rows))
        with reading("the teacher's vectors"):
            matrix.add(vectors - vectors.mean(axis=0, dtype=np.float64), lambda row: f"token {row:,}")
            rows = matrix.finish(np.where(rows == self._unknown, NO_ROW, rows))
        return WordVectors(
            matrix.path, None, rows, self._definition, {"format": "teacher", "words": len(rows)}
        )

    def _run(self, ids: list[np.ndarray], label: str) -> np.ndarray:
        """A batch holds texts of one length, and does not depend on the engine: 8-bit sums vary with it."""
        lengths, places = np.array([len(each) for each in ids]), []
        for length in np.unique(lengths):
            alike, size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
            places += np.split(alike, range(size, len(alike), size))
        batches = [np.array([ids[text] for text in batch]) for batch in places]
        tasks = [batches[start : start + _TASK_BATCHES] for start in range(0, len(batches), _TASK_BATCHES)]
        cores, started, done = self._engine.parallelism, time.monotonic(), list[np.ndarray]()
        advance(label, 0, len(tasks))
        while len(done) < len(tasks):  # in waves, to tell the time left
            wave = tasks[len(done) :][: cores * max(2, len(tasks) // (10 * cores) if done else 0)]
            done += self._engine.map(wave, self._task)
            seconds = (time.monotonic() - started) * (len(tasks) / len(done) - 1)
            left = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:.0f} min"
            advance(f"{label} (about {left} left)" if seconds else label, len(done), len(tasks))
        return np.concatenate(done)[np.argsort(np.concatenate(places))]


def _settings_in(file: Location | None) -> Any:
    try:
        return json.loads(file.read_bytes()) if file else {}
    except ValueError as error:
        raise Unreadable(f"{file} is not JSON ({error}). Fetch it again.") from error


@contextmanager
def _running() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SparkpoolError("The teacher needs onnxruntime. Install it for every executor.") from error
    except Exception as error:  # ONNX Runtime's errors have no narrower base
        raise SparkpoolError(
            f"The teacher cannot be run ({str(error)[:300].rstrip('. ')}). It must be one ONNX file that "
            "takes input_ids and gives a vector for each token or text. Or use --teacher-column."
        ) from error


@lru_cache(maxsize=1)
def _session(file: Path) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(file.read_bytes(), options, providers=["CPUExecutionProvider"])


def _embed(network: SharedFile, pooling: str | None, batches: list[np.ndarray]) -> np.ndarray:
    """With no `pooling`, the network must give a text's vector itself."""
    vectors = []
    for batch in batches:
        stop_if_cancelled()
        with _running():
            session, ids = _session(network.path()), batch.astype(np.int64)
            given = {
                "input_ids": ids,
                "attention_mask": np.ones_like(ids),
                "token_type_ids": np.zeros_like(ids),
                "position_ids": np.indices(ids.shape)[1],
            }
            names = [output.name for output in session.get_outputs()]
            name = "sentence_embedding" if "sentence_embedding" in names else names[0]
            (found,) = session.run(
                [name], {wanted.name: given[wanted.name] for wanted in session.get_inputs()}
            )
            if found.ndim != 2 and not (found.ndim == 3 and pooling):
                raise ValueError(f"{name} is not the model's vector of a text")
        vectors.append(found if found.ndim == 2 else _POOLINGS[str(pooling)](found))
    return np.concatenate(vectors).astype(np.float32, copy=False)
