"""The embedding table of a command: the one that was asked for, or a default for the corpus's language."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from sparkpool import __version__
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.corpus import Corpus
from sparkpool.model.corpus_profile import CorpusProfile
from sparkpool.model.encoder import Encoder
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.language import MAX_FOREIGN_SHARE, foreign_share
from sparkpool.model.lesson import Lesson
from sparkpool.model.options import TEACHER_ROWS, FitOptions
from sparkpool.model.scripts import scripts_of
from sparkpool.model.teacher_files import teacher_stamps
from sparkpool.progress import log
from sparkpool.sources.source import Source
from sparkpool.store.location import PathLike
from sparkpool.tokens.texts import TextJoin
from sparkpool.vectors import hub, source_stamps
from sparkpool.vectors.file_bytes import Unreadable

DEFAULT_VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_TEACHER = "hf:Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_VECTORS = "hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ENOUGH_TEXTS = 200  # With fewer distinct texts, a corpus is too small to fit more than word counts on.
TEACHER_BYTES = 1_200_000  # of text, which takes the default teacher about a minute on one core


@dataclass(frozen=True)
class TableOptions:
    """Where the embedding table comes from: a fitted `model`, or `vectors` and perhaps a teacher.

    Teaching is distillation: the table is fitted to reproduce a sentence model's vectors. With nothing
    given, an English corpus gets MiniLM's token embeddings, taught by MiniLM, and any other corpus gets those
    of the multilingual MiniLM. Any table but that of a given `model` is rounded to eight bits.
    """

    model: Encoder | None = None
    vectors: str | None = None
    teacher: str | None = None
    teacher_column: str | None = None
    teacher_rows: int | None = None
    teacher_prefix: str | None = None
    replaced: PathLike | None = None  # a predictor that is being replaced, whose table may still serve

    def __post_init__(self) -> None:
        if self.model and (self.vectors or self.teacher or self.teacher_column):
            raise SparkpoolError(
                "--model brings its own embedding table. Leave out either it, or --vectors and the teacher."
            )
        if self.teacher_prefix is not None and not self.teacher:
            raise SparkpoolError("--teacher-prefix needs --teacher.")

    @classmethod
    def of(
        cls,
        model: Encoder | PathLike | None,
        vectors: PathLike | None,
        teacher: PathLike | None,
        **others: Any,
    ) -> Self:
        """From the flags of `train`, or the keywords of the Python functions."""
        encoder = model if isinstance(model, Encoder | None) else Encoder.load(model)
        vectors, teacher = (os.fspath(place) if place else None for place in (vectors, teacher))
        return cls(encoder, vectors, teacher, **others)

    def stamps(self) -> dict[str, Any]:
        """What a manifest keeps to tell whether the model, the vectors or the teacher have changed."""
        return {
            "model": self.model and self.model.fingerprint,
            "vectors": _stamps_unless_on_hub(self.vectors, source_stamps),
            "teacher": _stamps_unless_on_hub(self.teacher, teacher_stamps),
        }

    def fit(self, source: Source, texts: Sequence[str], join: TextJoin) -> Encoder:
        return self.fit_with_lesson(source, texts, join)[0]

    def fit_with_lesson(
        self, source: Source, texts: Sequence[str], join: TextJoin
    ) -> tuple[Encoder, Lesson | None]:
        """The table, and what it was taught from. A given `model` and an untaught table have no lesson."""
        if self.model:
            return self.model, None
        corpus = Corpus.of(source, texts, join, FitOptions(teacher_column=self.teacher_column))
        profile = CorpusProfile.of(corpus)
        made_from = self._checksum(profile)
        if encoder := self._reusable(made_from):
            log.info("The texts and the table's options are unchanged, so the predictor's table is reused.")
            return encoder, self._lesson_again(encoder, corpus, source.engine)
        if self.vectors or self.teacher:
            encoder, lesson = self._fit_given(source.engine, corpus, profile)
        else:
            encoder, lesson = self._fit_default(source.engine, corpus, profile)
        encoder.manifest["fitted"]["made_from"] = made_from
        return encoder, lesson

    def _lesson_again(self, reused: Encoder, corpus: Corpus, engine: Engine) -> Lesson | None:
        """The lesson of the run that made the table. Its teacher runs again only if vectors are asked for.

        No predictor stores those, since they would tell much about the texts.
        """
        settings, fitted = reused.manifest["settings"], reused.manifest["fitted"]
        if "teaching" not in fitted:
            return None
        options = FitOptions(**settings)
        if options.teacher and self.teacher:  # The manifest lacks any credentials of the teacher's URI.
            options = replace(options, teacher=self.teacher)
        return Lesson(corpus, options, engine, dict(fitted.get("revisions", {})))

    def _checksum(self, profile: CorpusProfile) -> str:
        """A checksum of all that decides the table. Labels are no part of it, so they may be corrected."""
        rows = self.teacher_rows and int(self.teacher_rows)
        deciding = [__version__, profile.checksum, self.stamps(), rows, self.teacher_prefix]
        return hashlib.sha256(json.dumps(deciding).encode()).hexdigest()

    def _reusable(self, made_from: str) -> Encoder | None:
        if self.replaced is None:
            return None
        try:
            encoder = Encoder.load(self.replaced)
        except SparkpoolError:  # There is no predictor yet, or it is damaged or has several tables.
            return None
        return encoder if encoder.manifest["fitted"].get("made_from") == made_from else None

    def _fit_default(
        self, engine: Engine, corpus: Corpus, profile: CorpusProfile
    ) -> tuple[Encoder, Lesson | None]:
        vectors, teacher, scripts, sample = DEFAULT_VECTORS, None, None, profile.sample
        if (share := foreign_share(sample)) > MAX_FOREIGN_SHARE:
            vectors, scripts = MULTILINGUAL_VECTORS, scripts_of(sample)
            log.warning(
                "About %.0f%% of the texts are not English, so the embedding table comes from %s. "
                "--vectors chooses another, and that model as --teacher is slower but more accurate.",
                100 * share,
                vectors,
            )
        elif len(sample) >= ENOUGH_TEXTS and not self.teacher_column:
            teacher = DEFAULT_TEACHER
        rows = self.teacher_rows if teacher or self.teacher_column else None
        chosen = replace(self, vectors=vectors, teacher=teacher, teacher_rows=rows)
        try:
            return chosen._fit_given(engine, corpus, profile, scripts)
        except SparkpoolError as error:
            if not isinstance(error.__cause__, Unreadable):
                raise
            # Falling back to another table would make the predictor depend on the state of the network.
            raise SparkpoolError(
                f"{error} That model is the default for these texts. To do without downloading it, give "
                "--vectors a folder with its files, or other word vectors for their language."
            ) from error

    def _fit_given(
        self, engine: Engine, corpus: Corpus, profile: CorpusProfile, scripts: list[str] | None = None
    ) -> tuple[Encoder, Lesson | None]:
        has_enough_texts = len(profile.sample) >= ENOUGH_TEXTS
        rows = self.teacher_rows if has_enough_texts or self.teacher or self.teacher_column else None
        if self.teacher and not rows:
            affordable = TEACHER_BYTES * profile.texts / max(profile.bytes, 1)
            rows = int(np.clip(affordable, 500, TEACHER_ROWS))
            log.info("Teaching the table with up to %s texts; --teacher-rows changes that.", f"{rows:,}")
        options = FitOptions(
            remove_components=int(has_enough_texts),
            teacher=self.teacher,
            teacher_prefix=self.teacher_prefix,
            teacher_column=self.teacher_column,
            teacher_rows=rows,
        )
        revisions: hub.Revisions = {}
        lesson = Lesson(corpus, options, engine, revisions) if options.is_taught else None
        fit = partial(fit_encoder, revisions=revisions, scripts=scripts, rounded=True, lesson=lesson)
        return fit(self.vectors, options, engine, corpus), lesson


def _stamps_unless_on_hub(source: str | None, stamps: Callable[..., Any]) -> Any:
    """A hub's model is recorded by name: the predictor has its own copy, whatever the hub does later."""
    return source if not source or source.startswith(hub.PREFIX) else stamps(source, {})
