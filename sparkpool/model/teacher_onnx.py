"""Running a teacher's ONNX network on the CPU, in an engine's tasks."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.errors import SparkpoolError
from sparkpool.model.teacher_progress import report_progress
from sparkpool.store.location import Location
from sparkpool.vectors.embedding_table import token_ids
from sparkpool.vectors.table import MAX_WORDS

SENTENCE_OUTPUT = "sentence_embedding"
_TOKEN_OUTPUTS = ("token_embeddings", "last_hidden_state")
# Each takes the tokens' states (texts, tokens, width) and their positions, which count from 1.
POOLING_MODES = {
    "cls": lambda states, _: states[:, 0],
    "lasttoken": lambda states, _: states[:, -1],
    "max": lambda states, _: states.max(axis=1),
    "mean": lambda states, _: states.mean(axis=1),
    "mean_sqrt_len_tokens": lambda states, positions: states.sum(axis=1) / np.sqrt(len(positions)),
    "weightedmean": lambda states, positions: np.average(states, axis=1, weights=positions),
}
_DEFAULT_MAX_TOKENS = 512
_NO_LIMIT = 1 << 30  # transformers writes 1e30 for a tokenizer with no limit
_BATCH_TOKENS = 256  # larger batches no longer fit in the CPU's cache
_TASK_BATCHES = 32


@dataclass(frozen=True)
class OnnxSettings:
    """What a model's files say about how to run its network."""

    network: Location
    tokenizer: Location
    pooling_modes: tuple[str, ...] | None  # None: the network's own vector of a text, or else the mean
    pools_prompt: bool
    prompt: str
    lower_case: bool
    truncation_side: str
    dimensions: int | None  # how many of a vector's first numbers are kept
    max_tokens: int | None


class OnnxTeacher:
    def __init__(self, settings: OnnxSettings, prefix: str | None, engine: Engine, work: Path) -> None:
        import tokenizers

        self._settings, self._engine = settings, engine
        self.prefix = settings.prompt if prefix is None else prefix
        self.pooling = "+".join(settings.pooling_modes or ["mean"])
        limit = settings.max_tokens
        self.max_tokens = limit if limit and limit < _NO_LIMIT else _DEFAULT_MAX_TOKENS
        self.tokenizer_json = settings.tokenizer.read_bytes().decode("utf-8-sig")
        token_ids(self.tokenizer_json, MAX_WORDS)  # refuses a damaged file
        self._tokenizer = tokenizers.Tokenizer.from_str(self.tokenizer_json)
        if settings.lower_case:
            steps = [tokenizers.normalizers.Lowercase(), self._tokenizer.normalizer]
            self._tokenizer.normalizer = tokenizers.normalizers.Sequence([s for s in steps if s is not None])
            self.tokenizer_json = self._tokenizer.to_str()
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens, direction=settings.truncation_side)
        settings.network.link_to(Location.of(work / "teacher.onnx"))
        self._network = engine.share(work / "teacher.onnx")

    def embed(self, texts: Sequence[str], label: str) -> np.ndarray:
        ids = []
        for start in range(0, len(texts), 1024):
            encodings = self._tokenizer.encode_batch(
                [self.prefix + text for text in texts[start : start + 1024]]
            )
            ids += [np.array(encoding.ids or [0], np.int32) for encoding in encodings]
        skipped = 0
        if self.prefix and not self._settings.pools_prompt:
            prompt = self._tokenizer.encode(self.prefix)
            skipped = len(prompt) - sum(prompt.special_tokens_mask[-1:])  # less a closing [SEP]
        return self.embed_ids(ids, label, skipped)

    def embed_ids(self, ids: Sequence[np.ndarray], label: str, skipped: int = 0) -> np.ndarray:
        """The first `skipped` tokens of each text are left out of the pooling."""
        # A batch holds texts of one length, so it needs no padding. Batches do not depend on the engine,
        # because an 8-bit network gives slightly different vectors for a text in another batch.
        lengths, places = np.array([len(each) for each in ids]), []
        for length in np.unique(lengths):
            alike, size = np.flatnonzero(lengths == length), max(1, _BATCH_TOKENS // length)
            places += np.split(alike, range(size, len(alike), size))
        batches = [np.array([ids[text] for text in batch]) for batch in places]
        tasks = [batches[start : start + _TASK_BATCHES] for start in range(0, len(batches), _TASK_BATCHES)]
        run = partial(_embed, self._network, self._settings.pooling_modes, skipped)
        cores, started, done = self._engine.parallelism, time.monotonic(), list[np.ndarray]()
        report_progress(label, 0, len(tasks), started)
        while len(done) < len(tasks):  # in about ten waves, so that the time left can be shown
            wave = tasks[len(done) :][: cores * max(2, len(tasks) // (10 * cores) if done else 0)]
            done += self._engine.map(wave, run)
            report_progress(label, len(done), len(tasks), started)
        return np.concatenate(done)[np.argsort(np.concatenate(places)), : self._settings.dimensions]


def has_external_weights(network: Location) -> bool:
    """Whether the network keeps its weights in other files, as one of over 2 GB must."""
    # Such a file is small, and names the others in protobuf entries with the key "location".
    return network.info().size < 16 << 20 and b"\n\x08location\x12" in network.read_bytes()


def output_names(network: Location) -> list[str]:
    with _onnx_errors():
        return [output.name for output in _open_session(network.read_bytes()).get_outputs()]


@contextmanager
def _onnx_errors() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise SparkpoolError("The teacher needs onnxruntime. Install it for every executor.") from error
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        raise SparkpoolError(
            f"The teacher cannot be run ({str(error)[:300].rstrip('. ')}). It must be one ONNX file that "
            "takes input_ids and gives a vector for each token or text. Or use --teacher-column."
        ) from error


def _open_session(network: bytes) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


@lru_cache(maxsize=1)
def _session(file: Path) -> Any:
    return _open_session(file.read_bytes())


def _embed(
    network: SharedFile, pooling_modes: tuple[str, ...] | None, skipped: int, batches: list[np.ndarray]
) -> np.ndarray:
    vectors = []
    for batch in batches:
        stop_if_cancelled()
        with _onnx_errors():
            output = _run(_session(network.path()), batch.astype(np.int64), bool(pooling_modes))
            if output.ndim != 3 and (output.ndim != 2 or skipped):
                raise ValueError("it does not give a vector for each token")
        vectors.append(output if output.ndim == 2 else _pooled(output, pooling_modes or ("mean",), skipped))
    return np.concatenate(vectors).astype(np.float32, copy=False)


def _run(session: Any, ids: np.ndarray, wants_tokens: bool) -> np.ndarray:
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
        "position_ids": np.indices(ids.shape)[1],
    }
    names = [output.name for output in session.get_outputs()]
    preferred = (*_TOKEN_OUTPUTS, SENTENCE_OUTPUT) if wants_tokens else (SENTENCE_OUTPUT,)
    name = next((name for name in preferred if name in names), names[0])
    return session.run([name], {wanted.name: inputs[wanted.name] for wanted in session.get_inputs()})[0]


def _pooled(states: np.ndarray, modes: tuple[str, ...], skipped: int) -> np.ndarray:
    """Several modes give their vectors side by side."""
    skipped = min(skipped, states.shape[1] - 1)
    positions = np.arange(skipped, states.shape[1]) + 1
    return np.hstack([POOLING_MODES[mode](states[:, skipped:], positions) for mode in modes])
