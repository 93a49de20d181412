"""Labelled features as input: what `train` and `evaluate` share."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.learning.dataset import Chooser, Engine
from sparkpool.steps.context import Context
from sparkpool.steps.settings import Names, Settings, setting
from sparkpool.store.features import FeatureFolder


class LabelledSettings(Settings):
    features: Names = setting(..., "DIR", "one or more folders from `sparkpool encode`", several=True)
    where: str | None = setting(None, "SQL", "a Spark SQL condition that chooses rows")
    memory: int = setting(256, "MB", "features up to this size stay in this process; more go to Spark")

    def folders(self) -> list[FeatureFolder]:
        if not self.features:
            raise SparkpoolError("--features names no folder. Give one that `sparkpool encode` wrote.")
        return [FeatureFolder.open(path) for path in self.features]

    def engine(self, context: Context) -> Engine:
        return Engine(self.memory << 20, lambda: context.runner)


def chooser(where: str | None, context: Context) -> Chooser | None:
    """Spark reads the condition at every size, so that it means what it does for `encode`."""

    def choose(folder: FeatureFolder) -> list[bytes]:
        from sparkpool.spark.choosing import choose_rows

        return choose_rows(context.runner, str(where), folder)

    return choose if where else None


def stamps_of(folders: Sequence[FeatureFolder]) -> list[dict[str, Any]]:
    """Every write gives its files new names, so their list tells whether a folder has changed."""
    return [
        {
            "path": str(folder.location),
            "model": folder.model_fingerprint,
            "files": hashlib.sha256(json.dumps(folder.manifest["files"]).encode()).hexdigest(),
        }
        for folder in folders
    ]
