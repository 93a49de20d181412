"""Fitting a model, from its options to an `Encoder`.

The steps are to read the word vectors, fit the embedding table, teach it if there is a teacher, and fit the
tf-idf if it is asked for.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.model.corpus import Corpus
from sparkpool.model.encoder import Encoder, manifest_of
from sparkpool.model.lesson import Lesson
from sparkpool.model.model import Model, fingerprint_of
from sparkpool.model.options import FitOptions
from sparkpool.model.table_fit import KnownTransforms, TableFit, in_eight_bits, write_table
from sparkpool.model.teaching import teach
from sparkpool.store.formats import FitRecord
from sparkpool.store.location import PathLike, storage_errors
from sparkpool.store.scratch import Scratch
from sparkpool.vectors import read_vectors
from sparkpool.vectors.hub import Revisions


def check_inputs(vectors: object, options: FitOptions, has_corpus: bool, has_counts: bool) -> None:
    """Refuse a fit that lacks its corpus, or has neither word vectors nor a teacher to start from."""
    if (reason := options.needs_corpus(has_counts)) and not has_corpus:
        raise SparkpoolError(reason)
    if vectors is None and not options.teacher:
        other = "" if options.teacher_column else " Or start from a sentence model, with --teacher."
        raise SparkpoolError(f"A fit needs word vectors. Give --vectors a path, a URI or hf:ORG/NAME.{other}")


def fit_encoder(
    vectors: PathLike | None,
    options: FitOptions,
    engine: Engine,
    corpus: Corpus | None = None,
    counts: PathLike | None = None,
    transforms: KnownTransforms | None = None,
    revisions: Revisions | None = None,
    scripts: list[str] | None = None,
    rounded: bool = False,
    lesson: Lesson | None = None,
) -> Encoder:
    """Fit a model, which stays in a temporary folder until it is saved.

    If there is a `counts` file, word frequencies come from it rather than from the corpus. Without `vectors`,
    the embedding table starts from the teacher's token embeddings. Several fits may share `transforms`, a
    cache, and `revisions`, the versions of the Hugging Face models in use.

    With `scripts`, the table keeps only the tokens of those writing systems, digits, signs and whatever else
    the corpus uses. A `rounded` table is stored in eight bits. A caller that needs the teacher's vectors too
    passes its own `lesson`, made from the same corpus, options and revisions.
    """
    check_inputs(vectors, options, corpus is not None, counts is not None)
    if corpus and options.unescape_html:
        corpus = replace(corpus, join=replace(corpus.join, unescape_html=True))
    work, home, revisions = Scratch(), Scratch(), {} if revisions is None else revisions
    with storage_errors(f"build the model in {work.path.parent} (TMPDIR)"):
        if corpus and options.is_taught:
            lesson = lesson or Lesson(corpus, options, engine, revisions)
            lesson.sample  # noqa: B018  (finds a faulty teacher or column before the vectors are read)
        if vectors is None and lesson and lesson.teacher:
            word_vectors, transforms = lesson.teacher.token_vectors(work.path), None
        else:
            word_vectors = read_vectors(str(vectors), work.path, revisions)
        fit = TableFit(str(vectors), word_vectors, options, engine, corpus, work.path, transforms)
        model = fit.run(None if counts is None else str(counts), scripts)
        if lesson:
            model, fit.facts["teaching"] = _taught(model, lesson, engine, work.path)
        if revisions:
            fit.facts["revisions"] = revisions
        if corpus and options.tfidf:
            model = replace(model, tfidf=(tfidf := corpus.fit_tfidf()))
            fit.facts["tfidf"] = {"terms": tfidf.width}
        model = replace(model, unescape_html=options.unescape_html)
        if rounded:
            model = in_eight_bits(model, work.path)
        file = model.write_into(home.path)
    manifest = manifest_of(model, fingerprint_of(file), cast(FitRecord, options.record()), fit.facts)
    return Encoder(file, manifest, scratch=home)


def _taught(start: Model, lesson: Lesson, engine: Engine, work: Path) -> tuple[Model, dict[str, Any]]:
    """Teach `start`, and return the new model with the manifest's record of the teaching."""
    taught, teacher = teach(start, *lesson.examples(), lesson.held_out, engine, work), lesson.teacher
    table = write_table(work, np.arange(len(start.table)), partial(taught.rows_of, start.table))
    settings = {"pooling": teacher.pooling, "max_tokens": teacher.max_tokens} if teacher else {}
    return Model(start.tokenizer, table, normalize=True), taught.facts | settings
