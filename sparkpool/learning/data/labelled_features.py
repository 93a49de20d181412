"""The labelled rows of feature folders."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.columns import FEATURES, N_KNOWN, N_TOKENS, TFIDF, TRACE
from sparkpool.engine.interface import Engine, InlineEngine, State, merge_all
from sparkpool.errors import SparkpoolError, count_of
from sparkpool.features.column import FeatureColumn
from sparkpool.features.folder import FeatureFolder
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.label_reading import LabelReading
from sparkpool.learning.data.labelled_data import LabelledData, RowReader, Scan
from sparkpool.learning.data.labels import is_list, join_as_text
from sparkpool.learning.data.row_filters import RowFilter
from sparkpool.learning.data.rows import KEY, LABEL, NUMBERS, TERMS, TEXT, FeatureBatch
from sparkpool.sources.feature_source import FeatureSource
from sparkpool.sources.source import column_named

MAX_LOADED_BYTES = 4 << 30
SAMPLE_BYTES = 96 << 20
DESCRIBING = (TEXT, N_TOKENS, N_KNOWN)  # the roles that training needs in order to judge its result


@dataclass(frozen=True)
class MemoryBudget:
    """Features of up to `bytes` are read by this process. The engine is started only for more."""

    bytes: int
    start_engine: Callable[[], Engine] = InlineEngine


def group_by_model(folders: Sequence[FeatureFolder], models: Sequence[str] = ()) -> list[list[FeatureFolder]]:
    """A list of folders for each model. If the fingerprints `models` are given, for just those, in order."""
    groups: dict[str, list[FeatureFolder]] = {model: [] for model in models}
    wanted = ", ".join(model[:12] for model in models)
    for folder in folders:
        if models and folder.model_fingerprint not in models:
            raise SparkpoolError(
                f"{folder.location} holds features of another model ({folder.model_fingerprint[:12]}) than "
                f"the predictor's ({wanted}). Encode that corpus with the model that it is trained on."
            )
        group = groups.setdefault(folder.model_fingerprint, [])
        if any(other.location == folder.location for other in group):
            raise SparkpoolError(
                f"{folder.location} is given twice, which would double its rows. Give it once."
            )
        group.append(folder)
    if missing := [model[:12] for model, group in groups.items() if not group]:
        raise SparkpoolError(
            f"The predictor stacks the models {wanted}, and no folder holds features of {missing[0]}. "
            "Give a folder for each model."
        )
    return list(groups.values())


class LabelledFeatures(LabelledData):
    """The folders of one model or, for a stack, of several models over one corpus.

    The first model's folders decide which rows there are, and give their labels. The other models'
    features are joined to them by key, in this process.
    """

    def __init__(
        self,
        groups: Sequence[Sequence[FeatureFolder]],
        label: str | Sequence[str],
        options: InputOptions,
        unit_length: bool,
        budget: MemoryBudget,
        row_filter: RowFilter | None = None,
        text_length: int | None = None,
    ) -> None:
        """Texts are cut after `text_length` characters."""
        self._read_text = partial(_read_text, text_length)
        self.groups, self.unit_length, self.budget, self.input_options = groups, unit_length, budget, options
        self.widths = [group[0].column.width for group in groups]
        for folder in (folder for group in groups for folder in group):
            options.check_pairing(folder)
        if len(groups) > 1:
            _check_stack_keys(groups)
        self.engine = self._choose_engine()
        self._sources = [
            FeatureSource(folder, self.engine, row_filter.masks(folder) if row_filter else None)
            for folder in groups[0]
        ]
        readers = [(source, self._reader(source, 0, self._roles(source, label))) for source in self._sources]
        super().__init__(readers, label, options, _locations(groups[0]))
        self.texts = groups[0][0].manifest["settings"]["text"]
        self.rows = sum(source.tally.rows for source in self._sources)  # with or without a label
        if not self.rows:
            cause = "--where matches no row of" if row_filter else "There are no rows in"
            raise SparkpoolError(f"{cause} {self.name}. Check the condition and the corpus that was encoded.")

    def _choose_engine(self) -> Engine:
        """Tasks cannot join a stack's rows, nor read storage that only the driver's Hadoop client reaches."""
        folders = self.groups[0]
        tasks_can_read = len(self.groups) == 1 and all(f.location.storage.reached_by_tasks for f in folders)
        is_large = self.size(sum(folder.rows for folder in folders)) > self.budget.bytes
        return self.budget.start_engine() if tasks_can_read and is_large else InlineEngine()

    def _roles(self, source: FeatureSource, label: str | Sequence[str]) -> dict[str, list[str]]:
        """For each role, the columns of one of the first model's folders that make it."""
        folder, options = source.folder, self.input_options
        texts: list[Any] = [*folder.manifest["settings"]["text"], folder.manifest.get("pair_text")]
        roles = {role: columns_named(source, names, flag) for role, names, flag in options.named(label)}
        if options.blend:
            roles[NUMBERS] = columns_named(source, options.blend, "--blend")
        if options.tfidf:
            roles[TERMS] = columns_named(source, [TFIDF], "--features")
        roles[TEXT] = [name for name in texts if name in source.schema.names]
        return roles | {N_TOKENS: [N_TOKENS], N_KNOWN: [N_KNOWN]}

    def _reader(self, source: FeatureSource, model: int, roles: dict[str, list[str]]) -> RowReader:
        options, folder = self.input_options, source.folder
        read_features = partial(_read_features, folder.column, options, model, self.unit_length)
        roles = roles | {KEY: folder.key_columns, FEATURES: [FEATURES]}
        read_labels = LabelReading.of(source.schema, roles.get(LABEL, []), options)
        return RowReader(roles, read_labels, self._read_text, read_features)

    @property
    def has_texts(self) -> bool:
        """Whether `encode` kept all of each row's one text, as strings."""
        return not self.input_options.pairing and all(
            reader.columns[TEXT] == source.folder.manifest["settings"]["text"]
            and not any(is_list(source.schema.field(name).type) for name in reader.columns[TEXT])
            for source, (_, reader) in zip(self._sources, self.readers, strict=True)
        )

    def size(self, rows: int) -> int:
        """About how many bytes the features of so many rows take."""
        counts = self.groups[0][0].manifest["counts"]
        # Each token gives at most a word and a pair of words.
        terms = 2 * counts["tokens"] // max(counts["rows"], 1) if self.input_options.tfidf else 0
        return rows * (sum(self.widths) * 4 + terms * 8)

    def scan(
        self, roles: Sequence[str] = (), task: Callable[[FeatureBatch], State] | None = None, step: str = ""
    ) -> Scan:
        if not (task and FEATURES in roles and len(self.groups) > 1):
            return super().scan(roles, task, step)
        joined = self.load(self.rows, roles)
        return Scan(self.rows, len(joined), merge_all(map(task, joined.blocks(2048))))

    def tuning_sample(self) -> FeatureBatch:
        share = SAMPLE_BYTES / self.size(self.scan().labelled_rows)
        rows = self.sample([FEATURES, KEY, *DESCRIBING], 0, share, "Drawing a sample")
        if not len(rows):
            raise SparkpoolError(
                f"The rows of {self.name} have too few different keys to sample. Encode with a unique --id."
            )
        return rows

    def load(self, capacity: int, roles: Sequence[str] = ()) -> FeatureBatch:
        """All labelled rows, of which there are at most `capacity`, with their features and keys."""
        if self.size(capacity) > MAX_LOADED_BYTES:
            raise SparkpoolError(
                f"This learner or stack holds its rows in memory, up to {MAX_LOADED_BYTES >> 30} GB, "
                f"and these take {self.size(capacity) / 2**30:.1f} GB. "
                "Choose fewer with --where, or one linear learner."
            )
        readers = [reader.only([FEATURES, KEY, *roles]) for _, reader in self.readers]
        blocks = (
            block
            for source, reader in zip(self._sources, readers, strict=True)
            for batch in source.batches(reader.names)
            for block in reader.labelled(batch)
        )
        first = FeatureBatch.join(blocks, capacity, self.widths[0])
        self.check_any_label(Scan(self.rows, len(first)))
        if len(self.groups) == 1:
            return first
        features = np.empty((len(first), sum(self.widths)), np.float32)
        by_model = np.split(features, np.cumsum(self.widths)[:-1], axis=1)
        by_model[0][:] = first.features
        for model in range(1, len(self.groups)):
            self._fill_by_key(model, first.columns[KEY], by_model[model])
        return FeatureBatch(features, first.columns)

    def _fill_by_key(self, model: int, keys: pa.Array, out: np.ndarray) -> None:
        """Write one model's features for the rows with these keys into `out`."""
        import pandas as pd

        wanted = pd.Index(keys.to_numpy(zero_copy_only=False))
        _check_keys(keys, wanted.duplicated() | wanted.isna(), f"is null or repeated in {self.name}")
        matches = np.zeros(len(keys), np.int64)
        for source in (FeatureSource(folder, self.engine) for folder in self.groups[model]):
            reader = self._reader(source, model, {})
            for block in map(reader.read, source.batches(reader.names)):
                places = wanted.get_indexer(block.columns[KEY].to_numpy(zero_copy_only=False))
                out[places[places >= 0]] = block.features[places >= 0]
                np.add.at(matches, places[places >= 0], 1)
        others = _locations(self.groups[model])
        _check_keys(keys, matches == 0, f"of {self.name} is missing from {others}")
        _check_keys(keys, matches > 1, f"is repeated in {others}")


def columns_named(source: FeatureSource, names: Sequence[str], flag: str) -> list[str]:
    """The columns that the user means by `names`, as the folder spells them."""
    try:
        return [column_named(name, source, flag) for name in names]
    except SparkpoolError as error:
        raise SparkpoolError(
            f"{source.folder.location} lacks a column. {error} "
            "`encode` keeps a text column only with --keep, and adds similarities with --similarities."
        ) from error


def _read_text(length: int | None, columns: Sequence[pa.Array]) -> pa.Array:
    return pc.utf8_slice_codeunits(join_as_text(columns), 0, length) if length else join_as_text(columns)


def _read_features(
    column: FeatureColumn, options: InputOptions, model: int, unit_length: bool, stored: pa.Array
) -> np.ndarray:
    return options.prepared(model, column.unpack(stored), unit_length)


def _locations(folders: Sequence[FeatureFolder]) -> str:
    return ", ".join(str(folder.location) for folder in folders)


def _check_keys(keys: pa.Array, faulty: np.ndarray, fault: str) -> None:
    if faulty.any():
        raise SparkpoolError(
            f"A stack matches rows by their key, but the key {keys[int(faulty.argmax())].as_py()!r} {fault} "
            f"({count_of(faulty.sum(), 'such row')}). Encode one corpus with each model, "
            "with the same unique --id."
        )


def _check_stack_keys(groups: Sequence[Sequence[FeatureFolder]]) -> None:
    for folder in (folder for group in groups for folder in group):
        if not folder.key_columns:
            raise SparkpoolError(
                f"A stack matches rows by their key, and {folder.location} has none. Encode it with --id."
            )
    # Two different corpora may each have a file of the same name, and then their keys match by accident.
    read = [{str(stamp) for folder in group for stamp in folder.manifest["inputs"]} for group in groups]
    if groups[0][0].key_columns == list(TRACE) and any(each != read[0] for each in read):
        raise SparkpoolError(
            "With no --id, a stack matches rows by their place in a file, and these folders were encoded "
            "from different files. Encode the same files with each model, or use --id."
        )
