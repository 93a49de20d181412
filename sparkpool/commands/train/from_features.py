"""`train --features`: checking its settings, finding the features' models, and training."""

from collections.abc import Sequence

import pyarrow as pa

from sparkpool.columns import TFIDF, loose_name
from sparkpool.commands.common.context import Context
from sparkpool.commands.common.labelled import row_filter, stamps_of
from sparkpool.commands.train.train_settings import Training, TrainSettings, training_options
from sparkpool.engine.interface import InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.input_options import InputOptions, levels_of, pairing_of
from sparkpool.learning.data.labelled_features import LabelledFeatures, columns_named, group_by_model
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.learners.linear import LinearLearner
from sparkpool.learning.learners.registry import LEARNERS
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.training.sequence import train_on_features
from sparkpool.model.encoder import Encoder
from sparkpool.pipeline.job import as_list
from sparkpool.sources.feature_source import FeatureSource
from sparkpool.store.location import Location

_TEXT_LENGTH = 1000  # Training on features holds this much of each kept text, to learn which words are usual.


def plan_from_features(settings: TrainSettings, context: Context, among: RowFilter | None) -> Training:
    if settings.review or settings.review_rows or settings.corrections:
        raise SparkpoolError("--review and --corrections need texts. Give --input in place of --features.")
    chosen, options = row_filter(settings.where, context, among), training_options(settings)
    folders, dev_folders = settings.folders(), [FeatureFolder.open(path) for path in settings.dev]
    groups = group_by_model(folders)
    _check_models(groups, settings.stack)
    if shared := {folder.location for folder in folders} & {folder.location for folder in dev_folders}:
        raise SparkpoolError(
            f"{shared.pop()} is in both --features and --dev. Tune on rows that are held out."
        )
    unrecorded = {"features", "dev", "predictor", "model", "memory", "overwrite", *settings.for_texts}
    recipe = {
        "inputs": stamps_of(folders),
        "dev": stamps_of(dev_folders),
        "settings": settings.model_dump(exclude=unrecorded) | {"where": chosen and chosen.condition},
    }

    def run() -> Predictor:
        input_options, budget = _input_options(settings, groups), settings.budget(context)
        reading = settings.label, input_options, not settings.keep_length, budget
        data, dev = LabelledFeatures(groups, *reading, chosen, _TEXT_LENGTH), None
        if dev_folders:
            models = [group[0].model_fingerprint for group in groups]
            dev = LabelledFeatures(group_by_model(dev_folders, models), *reading, None, _TEXT_LENGTH)
        return train_on_features(data, _find_models(groups, settings.model, context), options, dev)

    return Training(recipe, run)


def _input_options(settings: TrainSettings, groups: list[list[FeatureFolder]]) -> InputOptions:
    learner, folder = LEARNERS[settings.learner], groups[0][0]
    pairing, columns = pairing_of(folder), folder.schema
    if learner.needs_both_texts and not (pairing and pairing.features == "both"):
        raise SparkpoolError(
            f"The {settings.learner} learner needs each text's own vector. "
            "Encode with --pair-text COL --pair-features both."
        )
    if settings.log_blend and not settings.blend:
        raise SparkpoolError("--log-blend is for the columns of --blend. Name some, or leave it out.")
    for label in as_list(settings.label):
        if loose_name(label) in map(loose_name, [*settings.blend, settings.group or ""]):
            raise SparkpoolError(f"{label!r} is the label, so it cannot be in --blend or --group too.")
    if settings.weight and settings.learner == "krf":
        raise SparkpoolError("The krf learner counts all rows alike. Leave out --weight.")
    has_terms = TFIDF in columns.names and pa.types.is_struct(columns.field(TFIDF).type)
    blend = columns_named(FeatureSource(folder, InlineEngine()), settings.blend, "--blend")
    return InputOptions(
        pairing=pairing,
        tfidf=has_terms and issubclass(learner, LinearLearner) and not settings.dense_only,
        blend=tuple(dict.fromkeys(blend)),
        group=settings.group,
        weight=settings.weight,
        levels=levels_of(groups),
        **settings.label_options,
    )


def _check_models(groups: list[list[FeatureFolder]], stack: bool) -> None:
    first, *others = (group[0].location for group in groups)
    if others and not stack:
        raise SparkpoolError(
            f"{first} and {others[0]} hold features of different models. Encode both with one model or, "
            "if they are the same rows, pass --stack to combine them."
        )
    if stack and not others:
        raise SparkpoolError("--stack combines several models, and these features are of one. Leave it out.")
    texts = (group[0].manifest["settings"]["text"] for group in groups)
    if others and len({tuple(map(loose_name, names)) for names in texts}) > 1:
        raise SparkpoolError("`predict` gives every model of a stack one text. Encode with the same --text.")


def _find_models(groups: list[list[FeatureFolder]], paths: Sequence[str], context: Context) -> list[Encoder]:
    """The models that made the features. The predictor copies them, so that it can run on raw text."""
    by_model = {group[0].model_fingerprint: group for group in groups}
    given = {encoder.fingerprint: encoder for encoder in map(Encoder.load, paths)}
    for fingerprint, encoder in given.items():
        if fingerprint not in by_model:
            raise SparkpoolError(f"The model {encoder.location} did not make these features. Check --model.")
    return [given.get(fingerprint) or _model_of(group, context) for fingerprint, group in by_model.items()]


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
