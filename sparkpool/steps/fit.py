"""`sparkpool fit`: word vectors and a corpus in, a model out."""

import time
from dataclasses import asdict, fields

from sparkpool.encoding.fitting import Corpus, fit_encoder
from sparkpool.encoding.method import FitOptions
from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.sources.vectors import source_stamps
from sparkpool.spark.planning import text_columns
from sparkpool.spark.rows import Selection
from sparkpool.steps.context import Context, Summary
from sparkpool.steps.corpus import Input
from sparkpool.steps.settings import CorpusSettings, setting
from sparkpool.steps.summaries import warn_of_coverage
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import Manifest
from sparkpool.store.publish import Publisher

_DEFAULTS = FitOptions()


class FitSettings(CorpusSettings):
    vectors: str = setting(..., "SOURCE", "word vectors: a path, a URI or hf:ORG/NAME")
    model: str = setting(..., "DIR", "the model folder to write")
    method: str = setting("sif", "METHOD", "weighting+transform+pooling, as in sif, pca+mean or ica+ggd-fv")
    counts: str | None = setting(None, "FILE", "word counts to use in place of the corpus's")
    dimensions: int | None = setting(None, "N", "how many directions pca, ica or zipf keep")
    sif_a: float = setting(_DEFAULTS.sif_a, "A", "SIF's smoothing: a word weighs a / (a + p)")
    remove_components: int | None = setting(None, "K", "common components to remove; 1 for sif, else 0")
    normalize: bool = setting(False, "", "scale mean vectors to unit length")
    keep_case: bool = setting(False, "", "look a word up as written before trying it in lower case")
    max_words: int | None = setting(None, "N", "keep only the N commonest words in the table")
    corpus_words: bool = setting(False, "", "keep only the corpus's words in the table")
    ica_rounds: int = setting(_DEFAULTS.ica_rounds, "N", "the most rounds that ICA runs")
    seed: int = setting(_DEFAULTS.seed, "N", "seeds ICA's start")
    tfidf: bool = setting(
        False, "", "also fit the idf of words and bigrams, for a sparse column beside the features"
    )
    overwrite: bool = setting(False, "", "replace the model that is there")

    @property
    def options(self) -> FitOptions:
        return FitOptions(**{field.name: getattr(self, field.name) for field in fields(FitOptions)})


def fit(settings: FitSettings, context: Context, keep_if_corpus_changed: bool = False) -> Summary:
    """With `keep_if_corpus_changed`, a model that differs only in its corpus's files is up to date."""
    started, options = time.monotonic(), settings.options
    source = _needed_input(settings, context)
    recipe = {
        "settings": asdict(options),
        "vectors": source_stamps(settings.vectors),
        "counts": _stamps_of(settings.counts),
        "corpus": settings.corpus_recipe() | {"id": None} if source else None,
        "inputs": source.stamps() if source else None,
    }
    compared = {key: value for key, value in recipe.items() if key != "inputs" or not keep_if_corpus_changed}
    with Publisher(settings.model, "model") as publisher:
        if publisher.is_up_to_date(compared, settings.overwrite):
            return _summary(publisher, publisher.existing or {}, "up to date", started)
        corpus = None
        if source:
            rows = source.open(settings.text).rows
            corpus = Corpus(Selection(rows, text_columns(rows, settings.text)), source.join)
        encoder = fit_encoder(settings.vectors, options, context.runner, corpus, settings.counts)
        encoder.manifest |= recipe
        summary = _summary(publisher, encoder.publish(publisher), "written", started)
    if counted := summary["fitted"].get("corpus"):
        warn_of_coverage(counted["known_tokens"], counted["tokens"])
    return summary


def _needed_input(settings: FitSettings, context: Context) -> Input | None:
    reason = settings.options.needs_corpus(has_counts=settings.counts is not None)
    if not (settings.input or settings.table):
        if reason:
            raise SparkpoolError(reason)
        return None
    source = Input(settings, context)  # a mistyped path is an error even where it is not needed
    if not reason:
        log.info("%s needs no corpus, so none is read.", settings.options.method)
    return source if reason else None


def _stamps_of(path: str | None) -> list[dict] | None:
    if path is None:
        return None
    place = Location.of(path)
    with storage_errors(f"read {place}"):
        files = place.files()
    if not files:
        raise SparkpoolError(f"There is no file at {place}. Check --counts.")
    return [file.stamp() for file in files]


def _summary(publisher: Publisher, manifest: Manifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "model": str(publisher.folder),
        "method": manifest["settings"]["method"],
        **{key: manifest[key] for key in ("width", "table_rows", "fingerprint")},
        "fitted": {key: value for key, value in manifest["fitted"].items() if key != "shapes"},
        "seconds": round(time.monotonic() - started, 2),
    }


def describe(summary: Summary) -> list[str]:
    shape = f"{summary['method']}, {summary['table_rows']:,} words, {summary['width']:,} features"
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['model']} is up to date ({shape})."]
    lines = [f"Fitted {summary['model']} in {summary['seconds']:.1f} s: {shape}."]
    if corpus := summary["fitted"].get("corpus"):
        share = corpus["known_tokens"] / corpus["tokens"]
        lines.append(f"Corpus: {corpus['texts']:,} texts, {corpus['tokens']:,} tokens, {share:.1%} known.")
    return lines
