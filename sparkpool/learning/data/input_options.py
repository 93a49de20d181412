"""What a predictor takes from a row, besides its features and its label."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import as_list_array, as_number_array
from sparkpool.columns import COSINE, N_KNOWN, N_TOKENS, SIMILARITIES, TFIDF, find_column
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.rows import GROUP, NUMBERS, TERMS, WEIGHT
from sparkpool.pairs.pairing import Pairing


@dataclass(frozen=True)
class InputOptions:
    """A predictor's manifest stores it, so the names are part of that format."""

    pairing: Pairing | None = None
    tfidf: bool = False
    blend: tuple[str, ...] = ()
    group: str | None = None
    exact_labels: bool = False
    label_separator: str | None = None
    weight: str | None = None  # in training only
    levels: tuple[
        list[float] | None, ...
    ] = ()  # for each model, what its features were rounded to, if any was

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "InputOptions":
        pairing = stored.get("pairing")
        lists = {name: tuple(stored.get(name, ())) for name in ("blend", "levels")}
        return cls(**{**stored, "pairing": pairing and Pairing(**pairing), **lists})

    def as_in_training(self, model: int, features: np.ndarray) -> np.ndarray:
        levels = self.levels[model] if self.levels else None
        return FeatureColumn(features.shape[1], tuple(levels or ())).as_stored(features)

    @property
    def given_columns(self) -> list[str]:
        """Those of `blend` that encoding does not make, and so must come with the texts."""
        made = [N_TOKENS, N_KNOWN]
        if self.pairing:
            made += [COSINE, *[SIMILARITIES] * self.pairing.similarities]
        return [name for name in self.blend if name not in made]

    def sources(self, folder: FeatureFolder) -> dict[str, list[str]]:
        """For each role, the folder's columns that make it."""
        named = {
            GROUP: ("--group", [self.group] if self.group else []),
            WEIGHT: ("--weight", [self.weight] if self.weight else []),
            NUMBERS: ("--blend", self.blend),
            TERMS: ("--features", [TFIDF] * self.tfidf),
        }
        try:
            return {
                role: [find_column(name, folder.schema.names, flag) for name in names]
                for role, (flag, names) in named.items()
                if names
            }
        except SparkpoolError as error:
            raise SparkpoolError(
                f"{folder.location} lacks a column. {error} "
                f"`encode` keeps a text column only with --keep, and adds similarities with --similarities."
            ) from error

    def check(self, folder: FeatureFolder) -> None:
        if (found := pairing_of(folder)) != self.pairing:
            raise SparkpoolError(
                f"{folder.location} was encoded with {found or 'no --pair-text'}, and the features that it "
                f"must match with {self.pairing or 'no --pair-text'}. Encode it again in that way."
            )


def levels_of(groups: Iterable[Sequence[FeatureFolder]]) -> tuple[list[float] | None, ...]:
    """If any of a model's folders holds 8 bits, all its features are rounded alike."""
    found = [next((list(f.column.levels) for f in group if f.column.levels), None) for group in groups]
    return tuple(found) if any(found) else ()


def pairing_of(folder: FeatureFolder) -> Pairing | None:
    return Pairing(**stored) if (stored := folder.manifest.get("pairs")) else None


def blend_numbers(names: Sequence[str], columns: Sequence[pa.Array]) -> pa.Array:
    """For each row a list of float64, with NaN where a number is missing."""
    return as_list_array(np.hstack([_as_numbers(*each) for each in zip(names, columns, strict=True)]))


def row_weights(name: str, column: pa.Array) -> pa.Array:
    """NaN where one is missing, which only a row with no label may be."""
    return as_number_array(np.ascontiguousarray(_as_numbers(name, column, "--weight")[:, 0]))


def _as_numbers(name: str, column: pa.Array, user: str = "A blend") -> np.ndarray:
    try:
        if name == SIMILARITIES and pa.types.is_list(column.type):
            from sparkpool.pairs.overlaps import NAMES

            return column.flatten().to_numpy().reshape(len(column), len(NAMES)).astype(np.float64)
        if column.type in (pa.string(), pa.large_string()):
            column = pc.utf8_trim_whitespace(column)
            column = pc.if_else(pc.equal(column, ""), None, column)
        numbers = column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (ValueError, pa.ArrowNotImplementedError) as error:
        raise SparkpoolError(
            f"{user} needs numbers in the column {name!r}. {error}. Mend it, or leave it out."
        ) from error
    if np.isinf(numbers).any():
        raise SparkpoolError(f"{user} needs finite numbers, and {name!r} holds an infinity. Mend it.")
    return numbers[:, None]
