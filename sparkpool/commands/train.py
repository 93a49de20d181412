"""`sparkpool train`: labelled texts or features in, a predictor out."""

import time
from collections.abc import Sequence
from dataclasses import replace
from math import isfinite
from typing import Annotated, Any, ClassVar, Literal

import pyarrow as pa
from pydantic import BeforeValidator

from sparkpool.columns import TFIDF, loose_name
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.labelled import LabelledSettings, row_choice, stamps_of
from sparkpool.commands.common.settings import AnyCase, Names, setting
from sparkpool.commands.common.wording import describe_teaching
from sparkpool.commands.evaluate import describe_scores
from sparkpool.commands.train_text import train_on_corpus
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.dataset import Dataset, group_by_model
from sparkpool.learning.data.input_options import InputOptions, levels_of, pairing_of
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.data.rows import NUMBERS
from sparkpool.learning.evaluation.evaluating import data_for_models
from sparkpool.learning.learners.learner import Learner
from sparkpool.learning.learners.linear import LinearLearner
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.sequence import train_learner
from sparkpool.model.encoder import Encoder
from sparkpool.store.formats import PredictorManifest
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher

_AsList = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_LearnerName = Literal[*LEARNERS]  # type: ignore[valid-type]


class TrainSettings(LabelledSettings):
    for_texts: ClassVar[set[str]] = LabelledSettings.for_texts | {
        "vectors",
        "teacher",
        "teacher_column",
        "teacher_rows",
    }

    label: str = setting(..., "COL", "the column to predict")
    predictor: str = setting(..., "DIR", "the predictor folder to write")
    precision: float | None = setting(
        None, "SHARE", "mark answers unsure until the rest are this often right"
    )
    weight: str | None = setting(None, "COL", "a column that says how much each row counts")
    vectors: str | None = setting(
        None, "SOURCE", "for --input: word vectors; default: a table taught by MiniLM"
    )
    teacher: str | None = setting(None, "SOURCE", "for --input: a sentence model to teach the table")
    teacher_column: str | None = setting(None, "COL", "for --input: vectors to teach the table")
    teacher_rows: int | None = setting(
        None, "N", "how many texts to teach with; default: about 1.2 MB of them"
    )
    learner: Annotated[_LearnerName, AnyCase] = setting(
        "svm", "", "ridge, krf and pair-score predict numbers, the others classes"
    )
    c: Annotated[list[float], _AsList] = setting(
        [], "C", "a linear learner's C, or several to try", several=True
    )
    k: Annotated[list[int], _AsList] = setting([], "K", "knn's neighbours, or several to try", several=True)
    epochs: Annotated[list[int], _AsList] = setting(
        [], "N", "a network's epochs, or several to try", several=True
    )
    group: str | None = setting(
        None, "COL", "rank the rows that share this column's value, as answers to a question"
    )
    blend: Names = setting(
        [], "COL", "numeric columns, or similarities, to blend the learner's score with", several=True
    )
    log_blend: bool = setting(False, "", "blend sign(x) log(1 + |x|) in place of each number x")
    dense_only: bool = setting(False, "", "do not use the tfidf column")
    dev: Names = setting(
        [], "DIR", "a corpus or features to tune on, in place of held-out training rows", several=True
    )
    class_weights: Annotated[Literal["none", "balanced"], AnyCase] = setting(
        "none", "", "balanced makes every class count the same, however few its rows"
    )
    keep_length: bool = setting(False, "", "do not scale each row's features to unit length")
    stack: bool = setting(False, "", "combine folders of several models over one corpus")
    model: Names = setting([], "DIR", "a fitted model; for --features, theirs if it has moved", several=True)
    overwrite: bool = setting(False, "", "replace the predictor that is there")


def train(settings: TrainSettings, context: Context, among: RowFilter | None = None) -> Summary:
    """`among` narrows the rows, as --where does."""
    started = time.monotonic()
    if not settings.features:
        return _summary(*train_on_corpus(settings, context), started)
    choice, learner = row_choice(settings.where, context, among), LEARNERS[settings.learner]()
    values = _values_to_try(settings, learner)
    folders, dev_folders = settings.folders(), [FeatureFolder.open(path) for path in settings.dev]
    groups = group_by_model(folders)
    _check_models(groups, settings.stack)
    if shared := {folder.location for folder in folders} & {folder.location for folder in dev_folders}:
        raise SparkpoolError(
            f"{shared.pop()} is in both --features and --dev. Tune on rows that are held out."
        )
    recipe = {
        "inputs": stamps_of(folders),
        "dev": stamps_of(dev_folders),
        "settings": settings.model_dump(
            exclude={"features", "dev", "predictor", "model", "memory", "overwrite", *settings.for_texts}
        )
        | {"where": choice and choice.condition},
    }
    with Publisher[PredictorManifest](settings.predictor, "predictor") as publisher:
        if publisher.is_up_to_date(recipe, settings.overwrite) and publisher.existing:
            return _summary(publisher, publisher.existing, "up to date", started)
        unit_length = not settings.keep_length
        input_options = replace(_row_inputs(settings, learner, folders[0]), levels=levels_of(groups.values()))
        data = Dataset(
            list(groups.values()),
            settings.label,
            unit_length,
            choice.choose if choice else None,
            input_options,
        )
        dev = (
            data_for_models(list(groups), dev_folders, settings.label, unit_length, None, input_options)
            if dev_folders
            else None
        )
        encoders = _find_models(groups, settings.model, context)
        balanced = settings.class_weights == "balanced"
        trained = train_learner(
            data,
            learner,
            settings.budget(context),
            values=values,
            dev=dev,
            balanced=balanced,
            log_blend=settings.log_blend,
            precision=settings.precision,
        )
        manifest = Predictor.of(trained, encoders, settings.label, unit_length).publish(publisher, recipe)
    return _summary(publisher, manifest, "written", started)


def _values_to_try(settings: TrainSettings, learner: Learner) -> Sequence[float]:
    given: dict[str, Sequence[float]] = {"c": settings.c, "k": settings.k, "epochs": settings.epochs}
    for name, values in given.items():
        if values and name != learner.parameter.lower():
            raise SparkpoolError(
                f"--{name} is not a setting of the {settings.learner} learner. Leave it out."
            )
        if wrong := [value for value in values if not (isfinite(value) and value > 0)]:
            raise SparkpoolError(f"--{name} must be a number above 0, not {wrong[0]}.")
    return settings.c or settings.k or settings.epochs


def _row_inputs(settings: TrainSettings, learner: Learner, folder: FeatureFolder) -> InputOptions:
    pairing, columns = pairing_of(folder), folder.schema
    if learner.needs_both_texts and not (pairing and pairing.features == "both"):
        raise SparkpoolError(
            f"The {settings.learner} learner needs each text's own vector. "
            "Encode with --pair-text COL --pair-features both."
        )
    if settings.log_blend and not settings.blend:
        raise SparkpoolError("--log-blend is for the columns of --blend. Name some, or leave it out.")
    if loose_name(settings.label) in map(loose_name, [*settings.blend, settings.group or ""]):
        raise SparkpoolError(f"{settings.label!r} is the label, so it cannot be in --blend or --group too.")
    if settings.weight and settings.learner == "krf":
        raise SparkpoolError("The krf learner counts all rows alike. Leave out --weight.")
    has_terms = TFIDF in columns.names and pa.types.is_struct(columns.field(TFIDF).type)
    input_options = InputOptions(
        pairing,
        has_terms and isinstance(learner, LinearLearner) and not settings.dense_only,
        tuple(settings.blend),
        settings.group,
        weight=settings.weight,
        **settings.label_reading,
    )
    return replace(
        input_options, blend=tuple(dict.fromkeys(input_options.sources(folder).get(NUMBERS, ())))
    )  # as spelled there


def _check_models(groups: dict[str, list[FeatureFolder]], stack: bool) -> None:
    first, *others = (group[0].location for group in groups.values())
    if others and not stack:
        raise SparkpoolError(
            f"{first} and {others[0]} hold features of different models. Encode both with one model or, "
            "if they are the same rows, pass --stack to combine them."
        )
    if stack and not others:
        raise SparkpoolError("--stack combines several models, and these features are of one. Leave it out.")
    texts = (group[0].manifest["settings"]["text"] for group in groups.values())
    if others and len({tuple(map(loose_name, names)) for names in texts}) > 1:
        raise SparkpoolError("`predict` gives every model of a stack one text. Encode with the same --text.")


def _find_models(
    groups: dict[str, list[FeatureFolder]], paths: Sequence[str], context: Context
) -> list[Encoder]:
    """The predictor gets its own copy of each, so that it can run on raw text anywhere."""
    given = {encoder.fingerprint: encoder for encoder in map(Encoder.load, paths)}
    for fingerprint, encoder in given.items():
        if fingerprint not in groups:
            raise SparkpoolError(f"The model {encoder.location} did not make these features. Check --model.")
    return [given.get(fingerprint) or _model_of(group, context) for fingerprint, group in groups.items()]


def _model_of(group: list[FeatureFolder], context: Context) -> Encoder:
    cause = "It was never saved."
    for place in dict.fromkeys(filter(None, (folder.manifest["model"]["location"] for folder in group))):
        try:
            encoder = Encoder.load(Location.of(context.reach(place)).reached_like(group[0].location))
        except SparkpoolError as error:
            cause = str(error)
            continue
        if encoder.fingerprint == group[0].model_fingerprint:
            return encoder
        cause = f"{place} now holds another model."
    raise SparkpoolError(
        f"A predictor needs the model that made {group[0].location}. {cause} "
        "Name it with --model, or encode the corpus again."
    )


def _summary(publisher: Publisher, manifest: PredictorManifest, status: str, started: float) -> Summary:
    return {
        "status": status,
        "predictor": str(publisher.folder),
        "learner": manifest["settings"]["learner"],
        "classes": manifest["target"].get("names"),
        "merged_labels": manifest["target"].get("merged", {}),
        "unsure_below": (manifest.get("calibration") or {}).get("unsure_below"),
        **manifest["training"],
        "seconds": round(time.monotonic() - started, 2),
    }


def describe(summary: Summary) -> list[str]:
    shape = f"{summary['learner']}, {summary['rows']:,} rows"
    shape += f", {len(summary['classes']):,} classes" if summary["classes"] else ""
    if summary["status"] == "up to date":
        return [f"Nothing to do: {summary['predictor']} is up to date ({shape})."]
    lines = [f"Trained {summary['predictor']} in {summary['seconds']:.1f} s: {shape}."]
    if summary["unlabelled_rows"]:
        use = "which served the table and the terms" if "held_out" in summary else "left out"
        lines.append(f"Rows with no label, {use}: {summary['unlabelled_rows']:,}.")
    if summary.get("bad_rows"):
        lines.append(f"Bad rows and files, left out: {summary['bad_rows']:,}.")
    if merged := list(summary["merged_labels"].items()):
        listed = "; ".join(f"{', '.join(map(repr, others))} into {name!r}" for name, others in merged[:10])
        lines.append(f"Merged {listed}{'; ...' if merged[10:] else ''}. --exact-labels keeps them apart.")
    members = summary["tuning"].get("members", [])
    lines += [f"Model {number}: {_describe_tuning(each)}" for number, each in enumerate(members, 1)]
    lines += describe_teaching(summary.get("table", {}))
    lines.append(("Combined: " if members else "") + _describe_tuning(summary["tuning"]))
    if summary["unsure_below"] is not None:
        lines.append(
            f"Answers with a confidence below {min(summary['unsure_below'], 1):.3f} are marked unsure."
        )
    if summary.get("held_out"):
        lines += [
            "On rows that served neither tuning nor calibration:",
            *describe_scores(summary["held_out"]),
        ]
    return lines


def _describe_tuning(tuning: dict[str, Any]) -> str:
    if "c" in tuning:
        chosen = ", ".join(f"{part} {c:.2g}" for part, c in tuning["c"].items())
        return (
            f"C: {chosen}; the best of {tuning['trials']} trials on {tuning['rows']:,} {tuning['on']} rows."
        )
    chosen = f"{tuning['parameter']} = {tuning['value']:g}"
    if not tuning["curve"]:
        return f"{chosen}, not tuned."
    return (
        f"{chosen}, with {tuning['measure']} {tuning['score']:.4f} on {tuning['rows']:,} {tuning['on']} rows."
    )
