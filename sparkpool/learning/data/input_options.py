"""How a predictor reads a row: which columns it uses besides the features, and how it reads labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.arrays import as_list_array, as_number_array
from sparkpool.columns import COSINE, N_KNOWN, N_TOKENS, SIMILARITIES
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.folder import FeatureFolder
from sparkpool.pairs.pairing import Pairing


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

    @classmethod
    def restore(cls, stored: Mapping[str, Any]) -> "InputOptions":
        pairing = stored.get("pairing")
        lists = {name: tuple(stored.get(name, ())) for name in ("blend", "levels")}
        return cls(**{**stored, "pairing": pairing and Pairing(**pairing), **lists})

    def rounded_as_in_training(self, model: int, features: np.ndarray) -> np.ndarray:
        """`model` is the place in a stack of the model that made the features, or else 0."""
        levels = self.levels[model] if self.levels else None
        return FeatureColumn(features.shape[1], tuple(levels or ())).as_stored(features)

    @property
    def given_columns(self) -> list[str]:
        """The columns of `blend` that encoding does not make, so that the user must supply them."""
        made = [N_TOKENS, N_KNOWN]
        if self.pairing:
            made += [COSINE, *[SIMILARITIES] * self.pairing.similarities]
        return [name for name in self.blend if name not in made]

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
    return as_list_array(np.hstack([_as_numbers(*each) for each in zip(names, columns, strict=True)]))


def row_weights(name: str, column: pa.Array) -> pa.Array:
    """A missing weight becomes NaN. That is an error later, if the row has a label."""
    return as_number_array(np.ascontiguousarray(_as_numbers(name, column, "--weight")[:, 0]))


def _as_numbers(name: str, column: pa.Array, needed_by: str = "A blend") -> np.ndarray:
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
