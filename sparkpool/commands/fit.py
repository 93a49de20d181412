"""`sparkpool fit`: word vectors and a corpus in, a model out."""

import time
from dataclasses import fields
from typing import Any

from pydantic import create_model

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import CorpusSettings, setting
from sparkpool.commands.common.wording import describe_teaching
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.model.fitting import Corpus, KnownTransforms, check_inputs, fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.model.teacher_files import teacher_stamps
from sparkpool.pipeline.plan import text_columns
from sparkpool.progress import log
from sparkpool.store.formats import ModelManifest
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.publish import Publisher
from sparkpool.vectors import source_stamps

_FLAGS: dict[str, Any] = {
    option.name: (
        option.type,
        setting(option.default, option.metadata["placeholder"], option.metadata["help"]),
    )
    for option in fields(FitOptions)
}
_OptionSettings: Any = create_model("_OptionSettings", __base__=CorpusSettings, **_FLAGS)


class FitSettings(_OptionSettings):
    vectors: str | None = setting(
        None, "SOURCE", "word vectors: a path, a URI or hf:ORG/NAME; needed unless there is a --teacher"
    )
    model: str = setting(..., "DIR", "the model folder to write")
    counts: str | None = setting(None, "FILE", "word counts to use in place of the corpus's")
    overwrite: bool = setting(False, "", "replace the model that is there")

    @property
    def options(self) -> FitOptions:
        return FitOptions(**{field.name: getattr(self, field.name) for field in fields(FitOptions)})


def fit(
    settings: FitSettings,
    context: Context,
    keep_if_corpus_changed: bool = False,
    transforms: KnownTransforms | None = None,
) -> Summary:
    """With `keep_if_corpus_changed`, a model that differs only in its corpus's files is up to date."""
    started, options = time.monotonic(), settings.options
    # A mistyped path is an error even if no corpus is needed.
    source = Input(settings, context) if settings.input or settings.table else None
    check_inputs(settings.vectors, options, source is not None, settings.counts is not None)
    if source and not options.needs_corpus(settings.counts is not None):
        log.info("%s needs no corpus, so none is read.", options.method)
        source = None
    with Publisher[ModelManifest](settings.model, "model") as publisher:
        # Compare with the revisions that the model was made from: the hub cache may hold newer ones by now.
        known = publisher.existing["fitted"].get("revisions", {}) if publisher.existing else {}
        revisions = {name: known[name] for name in known if name in (settings.vectors, options.teacher)}
        recipe = {
            "settings": options.record(),
            "vectors": None if settings.vectors is None else source_stamps(settings.vectors, revisions),
            "teacher": teacher_stamps(options.teacher, revisions) if options.teacher else None,
            "counts": _stamps_of(settings.counts),
            "corpus": settings.corpus_recipe() | {"id": None} if source else None,
            "inputs": source.stamps() if source else None,
        }
        compared = {key: recipe[key] for key in recipe if key != "inputs" or not keep_if_corpus_changed}
        if publisher.is_up_to_date(compared, settings.overwrite) and publisher.existing:
            return _summary(publisher, publisher.existing, "up to date", started)
        rows = corpus = None
        if source:
            rows = source.open([*settings.text, *filter(None, [options.teacher_column])])
            corpus = Corpus.of(rows, text_columns(rows, settings.text), source.join, options)
        encoder = fit_encoder(
            settings.vectors, options, context.engine, corpus, settings.counts, transforms, revisions
        )
        encoder.manifest.update(recipe)  # type: ignore[typeddict-item]
        if rows:
            encoder.manifest["fitted"]["skipped"] = {
                "quarantined_rows": rows.tally.bad_rows,
                "quarantined_files": rows.tally.bad_files,
                "blank_rows": rows.tally.blank_rows,
            }
        return _summary(publisher, encoder.publish(publisher), "written", started)


def _stamps_of(path: str | None) -> list[dict] | None:
    if path is None:
        return None
    place = Location.of(path)
    with storage_errors(f"read {place}"):
        files = place.files()
    if not files:
        raise SparkpoolError(f"There is no file at {place}. Check --counts.")
    return [file.stamp() for file in files]


def _summary(publisher: Publisher, manifest: ModelManifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "model": str(publisher.folder),
        "method": manifest["settings"]["method"],
        "width": manifest["width"],
        "table_rows": manifest["table_rows"],
        "fingerprint": manifest["fingerprint"],
        "fitted": {
            key: value for key, value in manifest["fitted"].items() if key not in ("shapes", "skipped")
        },
        **manifest["fitted"].get("skipped", {}),
        "seconds": round(time.monotonic() - started, 2),
    }


def describe(summary: Summary) -> list[str]:
    shape = f"{summary['method']}, {summary['table_rows']:,} words, {summary['width']:,} features"
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['model']} is up to date ({shape})."]
    lines = [f"Fitted {summary['model']} in {summary['seconds']:.1f} s: {shape}."]
    if corpus := summary["fitted"].get("corpus"):
        share = corpus["known_tokens"] / corpus["tokens"]
        texts, tokens = count_of(corpus["texts"], "text"), count_of(corpus["tokens"], "token")
        lines.append(f"Corpus: {texts}, {tokens}, {share:.1%} known.")
    nouns = {"quarantined_rows": "bad row", "quarantined_files": "unreadable file", "blank_rows": "blank row"}
    if any(summary.get(name) for name in nouns):
        skipped = (count_of(summary[name], noun) for name, noun in nouns.items())
        lines.append("Left out: {}, {} and {}.".format(*skipped))
    return lines + describe_teaching(summary["fitted"])
