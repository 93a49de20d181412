"""What a table is taught from: a sample of the corpus, and a teacher's vectors for it."""

from functools import cached_property

import numpy as np

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.corpus import Corpus
from sparkpool.model.options import FitOptions
from sparkpool.model.sample import Sampler
from sparkpool.model.teacher import Teacher
from sparkpool.model.teaching import check_enough, held_out_count, teaching_parts
from sparkpool.store.location import storage_errors
from sparkpool.store.scratch import Scratch
from sparkpool.vectors.hub import Revisions

_MAX_TAUGHT_CHARACTERS = 32_768  # Embedding services read about this much of a text at most.


class Lesson:
    """Each part is made when it is first needed, and then kept in memory, so the teacher reads a text once.

    `revisions` holds the versions of the Hugging Face models in use, and gains the teacher's.
    """

    def __init__(self, corpus: Corpus, options: FitOptions, engine: Engine, revisions: Revisions) -> None:
        self._revisions, self._corpus, self._options, self._engine = revisions, corpus, options, engine

    @cached_property
    def teacher(self) -> Teacher | None:
        """None if the vectors come from --teacher-column."""
        if not (source := self._options.teacher):
            return None
        self._work = Scratch()
        with storage_errors(f"copy the teacher to {self._work.path.parent} (TMPDIR)"):
            return Teacher(
                source, self._engine, self._work.path, self._revisions, self._options.teacher_prefix
            )

    @property
    def max_characters(self) -> int:
        """The length at which the sample's texts are cut."""
        return 16 * self.teacher.max_tokens if self.teacher else _MAX_TAUGHT_CHARACTERS

    @cached_property
    def sample(self) -> tuple[list[str], np.ndarray]:
        """Different texts in random order and, if they come from --teacher-column, their vectors."""
        corpus, options, column = self._corpus, self._options, self._options.teacher_column
        sampler = Sampler(corpus.join, options.teacher_rows or 0, options.seed, self.max_characters, column)
        if not (batches := corpus.with_vectors if column else corpus.batches):
            raise SparkpoolError(
                "--teacher-column needs an input with a column of vectors. Use --teacher here."
            )
        texts, vectors = sampler.draw(batches)
        check_enough(len(texts), f"with a vector in {column!r}" if column else "that are not empty")
        return texts, vectors

    @property
    def held_out(self) -> int:
        """How many of the first examples only judge the teaching."""
        return held_out_count(len(self.sample[0]))

    def examples(self) -> tuple[list[str], np.ndarray]:
        """The texts or sentences to teach with, and their vectors."""
        parts, _, vectors = self._reading
        return parts, vectors

    def text_vectors(self) -> np.ndarray:
        """A vector for each text of the sample. One that was read in sentences gets their weighted mean."""
        parts, text_numbers, vectors = self._reading
        lengths = np.array([len(part) for part in parts]) + 1
        shares = lengths / np.bincount(text_numbers, lengths)[text_numbers]
        means = np.zeros((len(self.sample[0]), vectors.shape[1]), np.float32)
        np.add.at(means, text_numbers, vectors * shares.astype(np.float32)[:, None])
        return means

    @cached_property
    def _reading(self) -> tuple[list[str], np.ndarray, np.ndarray]:
        """The examples, the number of the text that each is from, and their vectors."""
        texts, vectors = self.sample
        if not self.teacher:
            return texts, np.arange(len(texts)), vectors
        parts, text_numbers = teaching_parts(self.teacher.read_parts(texts))
        return parts, text_numbers, self.teacher.embed(parts)
