"""Folders of features as one data set, which tasks read for themselves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES, N_KNOWN, N_TOKENS, TRACE, find_column
from sparkpool.engine.interface import Engine, InlineEngine, State, merge_all
from sparkpool.engine.pools import stop_if_cancelled
from sparkpool.errors import SparkpoolError
from sparkpool.features.column import FeatureColumn
from sparkpool.features.folder import FeatureFile, FeatureFolder
from sparkpool.learning.data.input_options import InputOptions, blend_numbers, row_weights
from sparkpool.learning.data.labels import as_text, label_texts
from sparkpool.learning.data.rows import GROUP, KEY, LABEL, NUMBERS, TEXT, WEIGHT, FeatureBatch, unit_rows
from sparkpool.progress import log
from sparkpool.store.location import storage_errors

MAX_LOADED_BYTES = 4 << 30
_BLOCK_ROWS = 2048

# For each file of a folder, the rows to use, as `np.packbits` gives them.
Chooser = Callable[[FeatureFolder], list[bytes]]


@dataclass(frozen=True)
class Budget:
    """The engine starts only for work on more than `memory` bytes."""

    memory: int
    start: Callable[[], Engine] = InlineEngine


@dataclass(frozen=True)
class LabelledFile:
    """The chosen rows of one file; small enough to send to a task."""

    stored: FeatureFile
    column: FeatureColumn
    sources: dict[str, list[str]]  # for each role, the file's columns that make it
    unit_length: bool
    input_options: InputOptions
    model: int  # its place in a stack
    chosen: bytes | None = None

    @property
    def rows(self) -> int:
        return self.stored.rows if self.chosen is None else int(self._mask().sum())

    def _mask(self) -> np.ndarray:
        if self.chosen is None:
            return np.ones(self.stored.rows, bool)
        return np.unpackbits(np.frombuffer(self.chosen, np.uint8), count=self.stored.rows).astype(bool)

    def blocks(self, roles: Sequence[str], features: bool = True) -> Iterator[FeatureBatch]:
        """Blocks that are not empty. If the label is among the `roles`, rows that have none are left out."""
        names = sorted({name for role in roles for name in self.sources[role]})
        mask, start = self._mask(), 0
        if not mask.any():
            return
        with storage_errors(f"read {self.stored.location}"):
            for batch in self.stored.batches([*names, FEATURES] if features else names, _BLOCK_ROWS):
                matrix = self.column.unpack(batch[FEATURES]) if features else np.empty((len(batch), 0))
                matrix = self.input_options.as_in_training(self.model, matrix) if features else matrix
                columns = {
                    role: role_column(role, batch.select(self.sources[role]), self.input_options)
                    for role in roles
                }
                kept = mask[start : start + len(batch)]
                if LABEL in columns:
                    kept = kept & columns[LABEL].is_valid().to_numpy(zero_copy_only=False)
                start += len(batch)
                stop_if_cancelled()
                if kept.any():
                    rows = FeatureBatch(matrix, columns).take(kept)
                    yield FeatureBatch(unit_rows(rows.features), rows.columns) if self.unit_length else rows


def role_column(role: str, own: pa.RecordBatch, input_options: InputOptions) -> pa.Array:
    """From the columns that make it. Labels, keys and texts become strings."""
    if role == NUMBERS:
        return blend_numbers(own.schema.names, own.columns)
    if role == WEIGHT:
        return row_weights(str(input_options.weight), own[0])
    if role not in (LABEL, KEY, TEXT, GROUP):
        return own[0]
    if not own.num_columns:
        return pa.nulls(len(own), pa.large_string())
    if role == LABEL:
        return label_texts(own[0], input_options.exact_labels, input_options.label_separator)
    texts = [as_text(column) for column in own.columns]
    if role in (TEXT, GROUP):
        texts = [text.fill_null("") for text in texts]
    return pc.binary_join_element_wise(*texts, pa.scalar(":" if role == KEY else " ", pa.large_string()))


def group_by_model(folders: Sequence[FeatureFolder]) -> dict[str, list[FeatureFolder]]:
    groups: dict[str, list[FeatureFolder]] = {}
    for folder in folders:
        group = groups.setdefault(folder.model_fingerprint, [])
        if any(other.location == folder.location for other in group):
            raise SparkpoolError(
                f"{folder.location} is given twice, which would double its rows. Give it once."
            )
        group.append(folder)
    return groups


class Dataset:
    """The labelled rows of one model's folders or, for a stack, of several models' over one corpus.

    The first model's folders decide which rows there are, and give their labels.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[FeatureFolder]],
        label: str,
        unit_length: bool,
        choose: Chooser | None = None,
        input_options: InputOptions = InputOptions(),  # noqa: B008  (it is frozen)
    ) -> None:
        self.input_options = input_options
        self.groups, self.label, self.unit_length = groups, label, unit_length
        self.widths = [group[0].column.width for group in groups]
        self.label_types = [_label_field(folder, label).type for folder in groups[0]]
        self.files = [file for folder in groups[0] for file in self._files(folder, True, choose)]
        self._read_roles = list(input_options.sources(groups[0][0]))
        for folder in (folder for group in groups for folder in group):
            input_options.check(folder)
        _check_same_files(groups)
        self.rows = sum(file.rows for file in self.files)  # with or without a label
        if not self.rows:
            cause = "--where matches no row of" if choose else "There are no rows in"
            raise SparkpoolError(f"{cause} {self}. Check the condition and the corpus that was encoded.")

    def __str__(self) -> str:
        return ", ".join(str(folder.location) for folder in self.groups[0])

    def _files(
        self, folder: FeatureFolder, labelled: bool, choose: Chooser | None = None
    ) -> list[LabelledFile]:
        if len(self.groups) > 1 and not folder.key_columns:
            raise SparkpoolError(
                f"A stack matches rows by their key, and {folder.location} has none. Encode it with --id."
            )
        texts = folder.manifest["settings"]["text"] + [folder.manifest.get("pair_text")]
        sources = {
            LABEL: [_label_field(folder, self.label).name] if labelled else [],
            KEY: folder.key_columns,
            TEXT: [name for name in texts if name in folder.schema.names],
            N_TOKENS: [N_TOKENS],
            N_KNOWN: [N_KNOWN],
            **(self.input_options.sources(folder) if labelled else {}),
        }
        files, model = (
            folder.files,
            next(n for n, own in enumerate(self.groups) if any(f is folder for f in own)),
        )
        masks: Sequence[bytes | None] = choose(folder) if choose else [None] * len(files)
        return [
            LabelledFile(file, folder.column, sources, self.unit_length, self.input_options, model, mask)
            for file, mask in zip(files, masks, strict=True)
        ]

    def size(self, rows: int) -> int:
        """The bytes that the features of so many rows take."""
        counts = self.groups[0][0].manifest["counts"]
        terms = (
            2 * counts["tokens"] // max(counts["rows"], 1) if self.input_options.tfidf else 0
        )  # at most, on average
        return rows * (sum(self.widths) * 4 + terms * 8)

    def engine(self, budget: Budget, size: int) -> Engine:
        """Who reads `size` bytes of this. A stack is joined here, and only this process reaches Hadoop."""
        stays = len(self.groups) > 1 or not all(
            file.stored.location.storage.reached_by_tasks for file in self.files
        )
        return InlineEngine() if stays or size <= budget.memory else budget.start()

    def fold(
        self,
        engine: Engine,
        roles: Sequence[str],
        task: Callable[[FeatureBatch], State],
        label: str = "",
        features: bool = True,
    ) -> State:
        """The merged states of all blocks of labelled rows."""
        roles = [LABEL, *roles, *(role for role in self._read_roles if features or role == WEIGHT)]
        if features and len(self.groups) > 1:
            return merge_all(task(block) for block in self.load(roles).blocks(_BLOCK_ROWS))
        size = self.size(self.rows) if features else 0
        state = engine.fold(self.files, partial(_fold_file, roles, features, task), label, size).state
        if state is None:
            raise no_labels(self.rows, str(self), self.label)
        return state

    def load(self, roles: Sequence[str] = (), labelled_rows: int | None = None) -> FeatureBatch:
        """All labelled rows, with their keys, in this process."""
        capacity = self.rows if labelled_rows is None else labelled_rows
        if self.size(capacity) > MAX_LOADED_BYTES:
            raise SparkpoolError(
                f"This learner or stack holds its rows in memory, up to {MAX_LOADED_BYTES >> 30} GB, "
                f"and these take {self.size(capacity) / 2**30:.1f} GB. "
                "Choose fewer with --where, or one linear learner."
            )
        roles = list({LABEL, KEY, *roles, *self._read_roles})
        blocks = (block for file in self.files for block in file.blocks(roles))
        first = FeatureBatch.join(blocks, capacity, self.widths[0])
        if not len(first):
            raise no_labels(self.rows, str(self), self.label)
        if len(self.groups) == 1:
            return first
        features = np.empty((len(first), sum(self.widths)), np.float32)
        members = np.split(features, np.cumsum(self.widths)[:-1], axis=1)
        members[0][:] = first.features
        for group, member in zip(self.groups[1:], members[1:], strict=True):
            self._fill_by_key(group, first.columns[KEY], member)
        return FeatureBatch(features, first.columns)

    def _fill_by_key(self, group: Sequence[FeatureFolder], keys: pa.Array, out: np.ndarray) -> None:
        import pandas as pd

        wanted = pd.Index(keys.to_numpy(zero_copy_only=False))
        _check_keys(keys, wanted.duplicated() | wanted.isna(), f"is null or repeated in {self}")
        found = np.zeros(len(keys), np.int64)
        for file in (file for folder in group for file in self._files(folder, False)):
            for block in file.blocks([KEY]):
                places = wanted.get_indexer(block.columns[KEY].to_numpy(zero_copy_only=False))
                out[places[places >= 0]] = block.features[places >= 0]
                np.add.at(found, places[places >= 0], 1)
        others = ", ".join(str(folder.location) for folder in group)
        _check_keys(keys, found == 0, f"of {self} is missing from {others}")
        _check_keys(keys, found > 1, f"is repeated in {others}")


def no_labels(rows: int, place: str, label: str) -> SparkpoolError:
    return SparkpoolError(
        f"None of the {rows:,} rows of {place} has a label in {label!r}. Check --label and --where."
    )


def count_unlabelled(rows: int, labelled_rows: int) -> int:
    if unlabelled := rows - labelled_rows:
        log.warning("%s of %s rows have no label.", f"{unlabelled:,}", f"{rows:,}")
    return unlabelled


def _check_keys(keys: pa.Array, faulty: np.ndarray, fault: str) -> None:
    if faulty.any():
        raise SparkpoolError(
            f"A stack matches rows by their key, but the key {keys[int(faulty.argmax())].as_py()!r} {fault} "
            f"({faulty.sum():,} such rows). Encode one corpus with each model, with the same unique --id."
        )


def _label_field(folder: FeatureFolder, label: str) -> pa.Field:
    try:
        return folder.schema.field(find_column(label, folder.schema.names, "--label"))
    except SparkpoolError as error:
        raise SparkpoolError(f"{folder.location} lacks the label. {error}") from error


@dataclass(frozen=True)
class Maybe:
    """The state of a part, which may have no labelled rows."""

    state: Any = None
    rows: int = 0  # with a label or not, where the reader counts them

    def merge(self, other: "Maybe") -> "Maybe":
        states = [each.state for each in (self, other) if each.state is not None]
        return Maybe(merge_all(iter(states)) if states else None, self.rows + other.rows)


def _fold_file(
    roles: Sequence[str], features: bool, task: Callable[[FeatureBatch], State], file: LabelledFile
) -> Maybe:
    return reduce(Maybe.merge, (Maybe(task(block)) for block in file.blocks(roles, features)), Maybe())


def _check_same_files(groups: Sequence[Sequence[FeatureFolder]]) -> None:
    """Two corpora may well have a file of one name, and then the same keys."""
    read = [{str(stamp) for folder in group for stamp in folder.manifest["inputs"]} for group in groups]
    if groups[0][0].key_columns == list(TRACE) and any(each != read[0] for each in read):
        raise SparkpoolError(
            "With no --id, a stack matches rows by their place in a file, and these folders were encoded "
            "from different files. Encode the same files with each model, or use --id."
        )
