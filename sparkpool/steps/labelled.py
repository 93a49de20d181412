"""Labelled features as input: what `train` and `evaluate` share."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.dataset import Budget
from sparkpool.learning.holdout import RowChoice
from sparkpool.steps.context import Context
from sparkpool.steps.settings import Names, Settings, setting


class LabelledSettings(Settings):
    features: Names = setting(..., "DIR", "one or more folders from `sparkpool encode`", several=True)
    where: str | None = setting(None, "SQL", "a Spark SQL condition that chooses rows")
    exact_labels: bool = setting(False, "", "keep spellings such as 1 and 1.0, or Spam and spam, apart")
    memory: int = setting(256, "MB", "features up to this size stay in this process; more are read in passes")

    def folders(self) -> list[FeatureFolder]:
        if not self.features:
            raise SparkpoolError("--features names no folder. Give one that `sparkpool encode` wrote.")
        return [FeatureFolder.open(path) for path in self.features]

    def budget(self, context: Context) -> Budget:
        return Budget(self.memory << 20, lambda: context.engine)


def row_choice(where: str | None, context: Context, among: RowChoice | None) -> RowChoice | None:
    """Spark reads the condition at every size, so that it means what it does for `encode`."""

    def choose(folder: FeatureFolder) -> list[bytes]:
        from sparkpool.spark.conditions import choose_rows

        return choose_rows(context.spark_engine, str(where), folder)

    if not where:
        return among
    return RowChoice(where, choose).both(among) if among else RowChoice(where, choose)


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
