"""Labelled features or texts as input: what `train` and `evaluate` share."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any, ClassVar

from pydantic import model_validator

from sparkpool.commands.common.context import Context
from sparkpool.commands.common.settings import CorpusSettings, Names, setting
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.labelled_features import MemoryBudget
from sparkpool.learning.data.row_filters import RowFilter


class LabelledSettings(CorpusSettings):
    # The settings that apply only to texts, and not to --features.
    for_texts: ClassVar[set[str]] = CorpusSettings.model_fields.keys() - {"where"}

    features: Names = setting([], "DIR", "folders from `sparkpool encode`, in place of --input", several=True)
    label_separator: str | None = setting(None, "CHAR", "what stands between a text's several labels")
    exact_labels: bool = setting(False, "", "keep spellings such as 1 and 1.0, or Spam and spam, apart")
    memory: int = setting(256, "MB", "features up to this size stay in this process; more are read in passes")

    @model_validator(mode="before")
    @classmethod
    def _one_kind_of_input(cls, values: dict[str, Any]) -> dict[str, Any]:
        """With features given, drop the corpus keys: a TOML file that also serves `encode` has both."""
        if not any(map(values.get, ("features", "input", "table"))):
            raise ValueError("Give labelled texts with --input or --table, or features with --features.")
        return {k: v for k, v in values.items() if not (values.get("features") and k in cls.for_texts)}

    @property
    def label_options(self) -> dict[str, Any]:
        return {"exact_labels": self.exact_labels, "label_separator": self.label_separator}

    def folders(self) -> list[FeatureFolder]:
        return [FeatureFolder.open(path) for path in self.features]

    def budget(self, context: Context) -> MemoryBudget:
        return MemoryBudget(self.memory << 20, lambda: context.engine)


def row_filter(where: str | None, context: Context, among: RowFilter | None) -> RowFilter | None:
    """The rows of a feature folder that both --where and `among` choose, or None for all.

    Spark evaluates the condition even for small data, so that it means the same as it does for `encode`.
    """

    def masks(folder: FeatureFolder) -> list[bytes]:
        from sparkpool.spark.conditions import choose_rows

        return choose_rows(context.spark_engine, str(where), folder)

    if not where:
        return among
    return RowFilter(where, masks).both(among) if among else RowFilter(where, masks)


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
