"""`sparkpool train`: labelled texts or features in, a predictor out."""

import time

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.review_files import describe_review
from sparkpool.commands.common.training_summary import describe_training
from sparkpool.commands.train.from_features import plan_from_features
from sparkpool.commands.train.from_texts import plan_from_texts
from sparkpool.commands.train.train_settings import TrainSettings
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.store.formats import PredictorManifest
from sparkpool.store.publish import Publisher


def train(settings: TrainSettings, context: Context, among: RowFilter | None = None) -> Summary:
    """`among` narrows the rows of --features, as --where does."""
    started = time.monotonic()
    recipe, run, review = (
        plan_from_features(settings, context, among)
        if settings.features
        else plan_from_texts(settings, context)
    )
    with Publisher[PredictorManifest](settings.predictor, "predictor") as publisher:
        if publisher.is_up_to_date(recipe, settings.overwrite) and publisher.existing:
            status, manifest = "up to date", publisher.existing
        else:
            status, manifest = "written", run().publish(publisher, recipe)
        reviewed = review(publisher.folder)
    return {
        "status": status,
        "predictor": str(publisher.folder),
        "learner": manifest["settings"]["learner"],
        "classes": manifest["target"].get("names"),
        "merged_labels": manifest["target"].get("merged", {}),
        "unsure_below": (manifest.get("calibration") or {}).get("unsure_below"),
        **manifest["training"],
        **reviewed,
        "seconds": round(time.monotonic() - started, 2),
    }


def describe(summary: Summary) -> list[str]:
    return [*describe_training(summary), *describe_review(summary)]
