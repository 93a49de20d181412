"""How a predictor reads a row: which columns it uses besides the features, and how it reads labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import as_list_array
from sparkpool.columns import COSINE, N_KNOWN, N_TOKENS, SIMILARITIES
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.rows import GROUP, LABEL, WEIGHT, unit_rows
from sparkpool.pairs.pairing import Pairing
from sparkpool.pipeline.job import as_list


@dataclass(frozen=True)
class InputOptions:
    """A predictor's manifest stores this under "reading", so the field names are part of its format."""

    pairing: Pairing | None = None
    tfidf: bool = False  # whether the stored tf-idf column is used
    blend: tuple[str, ...] = ()
    group: str | None = None
    exact_labels: bool = False
    label_separator: str | None = None
    weight: str | None = None  # used in training only
    # For each model, the values that its 8-bit features were rounded to. Empty if none were rounded.
    levels: tuple[list[float] | None, ...] = ()
    # Training finds the last two, so that other rows' labels can be read alike.
    class_names: tuple[str, ...] = ()  # of the class numbers, if the files named them
    positions: int = 0  # the length of the lists, if they said yes or no to each label

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "InputOptions":
        pairing = stored.get("pairing")
        lists = {name: tuple(stored.get(name, ())) for name in ("blend", "levels", "class_names")}
        return cls(**{**stored, "pairing": pairing and Pairing(**pairing), **lists})

    def prepared(self, model: int, features: np.ndarray, unit_length: bool) -> np.ndarray:
        """Features, rounded and scaled as in training. `model` is their model's place in a stack, or 0."""
        if levels := self.levels and self.levels[model]:
            features = FeatureColumn(features.shape[1], tuple(levels)).as_stored(features)
        return unit_rows(features) if unit_length else features

    @property
    def given_columns(self) -> list[str]:
        """The columns of `blend` that encoding does not make, so that the user must supply them."""
        made = [N_TOKENS, N_KNOWN]
        if self.pairing:
            made += [COSINE, *[SIMILARITIES] * self.pairing.similarities]
        return [name for name in self.blend if name not in made]

    def named(self, label: str | Sequence[str]) -> list[tuple[str, list[str], str]]:
        """The role, the names and the flag of the label columns, and of any group and weight column."""
        optional = [(GROUP, self.group, "--group"), (WEIGHT, self.weight, "--weight")]
        others = ((role, [name], flag) for role, name, flag in optional if name)
        return [(LABEL, as_list(label), "--label"), *others]

    def check_pairing(self, folder: FeatureFolder) -> None:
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
    return as_list_array(np.hstack([as_numbers(*each) for each in zip(names, columns, strict=True)]))


def as_numbers(name: str, column: pa.Array, needed_by: str = "A blend") -> np.ndarray:
    """float64 (rows, 1), or wider for the similarities. A missing number becomes NaN."""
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
            f"{needed_by} needs numbers in the column {name!r}. {error}. Correct it, or leave it out."
        ) from error
    if np.isinf(numbers).any():
        raise SparkpoolError(f"{needed_by} needs finite numbers, and {name!r} holds an infinity. Correct it.")
    return numbers[:, None]
