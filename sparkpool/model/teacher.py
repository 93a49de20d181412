"""The teacher: a sentence model whose vectors an embedding table is distilled from."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.teacher_files import find_teacher
from sparkpool.model.teacher_library import LibraryTeacher
from sparkpool.model.teacher_onnx import OnnxTeacher
from sparkpool.vectors import hub
from sparkpool.vectors.embedding_table import token_ids
from sparkpool.vectors.file_bytes import reading
from sparkpool.vectors.table import MAX_WORDS, NO_ROW, MatrixFile, WordVectors, row_blocks

MAX_LESSON_TOKENS = 512  # a longer text costs far more, and teaches a table no better


class Teacher:
    """`prefix` is put before each text that the teacher reads, in place of the model's default prompt."""

    def __init__(
        self, source: str, engine: Engine, work: Path, revisions: hub.Revisions, prefix: str | None = None
    ) -> None:
        import tokenizers

        self._runner: OnnxTeacher | LibraryTeacher
        with reading(f"the teacher {hub.shown(source)}"):
            found = find_teacher(source, revisions)
            if found.onnx:
                self._runner = OnnxTeacher(found.onnx, prefix, engine, work)
            else:
                self._runner = LibraryTeacher(found.files, prefix, work)
            self._vocabulary, self._unknown = token_ids(self._runner.tokenizer_json, MAX_WORDS)
        self.prefix, self.pooling = self._runner.prefix, self._runner.pooling
        self.max_tokens = int(min(self._runner.max_tokens, MAX_LESSON_TOKENS))
        self._tokenizer = tokenizers.Tokenizer.from_str(self._runner.tokenizer_json)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens)
        if len(self._tokenizer.encode(self.prefix.rstrip())) >= self.max_tokens:
            raise SparkpoolError(
                f"The teacher reads {self.max_tokens} tokens, and its prefix leaves none for the text. "
                "Give a shorter --teacher-prefix."
            )

    def read_parts(self, texts: Sequence[str]) -> list[str]:
        """Cut each text at the length limit, so that the table learns from just what the teacher read."""
        parts = []
        for start in range(0, len(texts), 1024):
            batch = [self.prefix + text for text in texts[start : start + 1024]]
            for text, encoding in zip(batch, self._tokenizer.encode_batch(batch), strict=True):
                is_cut = len(encoding) == self.max_tokens
                parts.append(
                    text[len(self.prefix) : max(stop for _, stop in encoding.offsets) if is_cut else None]
                )
        return parts

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        return self._runner.embed(texts, "The teacher reads the texts")

    def token_vectors(self, work: Path) -> WordVectors:
        """Return a table to start from, with a row for each of the teacher's tokens.

        That is the model's input table where the library gives access to it. An ONNX network reads each
        token alone instead.
        """
        if isinstance(self._runner, LibraryTeacher):
            vectors = self._runner.input_table(self._vocabulary)
        else:
            vectors = self._runner.embed_ids(self._tokens_alone(), "The teacher reads its tokens")
        matrix, mean = MatrixFile(work, len(vectors)), vectors.mean(axis=0, dtype=np.float64)
        with reading("the teacher's vectors"):
            for block in row_blocks(*vectors.shape):
                matrix.add(vectors[block] - mean, lambda row: f"token {matrix.rows + row:,}")
            rows = np.arange(len(vectors))
            rows = matrix.finish(np.where(rows == self._unknown, NO_ROW, rows))
        facts = {"format": "teacher", "words": len(rows)}
        return WordVectors(matrix.path, None, rows, self._runner.tokenizer_json, facts)

    def _tokens_alone(self) -> list[np.ndarray]:
        """Return the ids of each token as a whole text, between special tokens such as [CLS] and [SEP]."""
        probe = self._tokenizer.encode("a")
        own = np.flatnonzero(np.equal(probe.special_tokens_mask, 0))
        before, after = (probe.ids[: own[0]], probe.ids[own[-1] + 1 :]) if len(own) else ([], [])
        return [np.array([*before, token, *after]) for token in range(self._vocabulary)]
