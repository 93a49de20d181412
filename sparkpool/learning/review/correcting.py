"""Finding the corrected rows in the corpus, and checking their new labels, before training reads them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from math import isfinite
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.learning.data.label_survey import LabelSums, count_labels, count_positions
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.labels import JOINER, group_spellings, meaning_of
from sparkpool.learning.data.rows import KEY
from sparkpool.learning.review.correction_files import CorrectedLine, CorrectionFiles
from sparkpool.learning.review.distinct_rows import (
    DistinctRows,
    ReviewRow,
    has_label,
    merged_copies,
    rows_of,
)
from sparkpool.learning.review.review_reader import Relabelling, ReviewReader, RowFingerprint, hash_texts
from sparkpool.learning.review.review_workbook import CLASSES, printable, separator_for
from sparkpool.progress import log
from sparkpool.sources.value_keys import as_keys


@dataclass(frozen=True)
class Correction:
    row: ReviewRow  # as the corpus has it
    label: str | None
    by_key: bool  # whether it is for the rows with this key, and not for the row and its copies

    @property
    def changes(self) -> bool:
        return _meaning(self.label) != _meaning(self.row.label)


def _meaning(label: str | None) -> frozenset[str] | None:
    return None if label is None else frozenset(label.split(JOINER))


@dataclass(frozen=True)
class _CorrectedRows:
    """The state of the pass: the rows that the corrections may mean, and the labels of all rows."""

    by_text: DistinctRows = field(default_factory=DistinctRows)
    by_key: dict[str, ReviewRow] = field(default_factory=dict)
    labels: LabelSums = field(default_factory=lambda: LabelSums(0.0))
    labelled_rows: int = 0
    weight: float = 0.0  # of the labelled rows

    def add_keyed(self, rows: Iterable[tuple[str, ReviewRow]]) -> None:
        for key, row in rows:
            self.by_key[key] = merged_copies(self.by_key[key], row) if key in self.by_key else row

    def merge(self, other: "_CorrectedRows") -> "_CorrectedRows":
        self.add_keyed(other.by_key.items())
        sums = self.labelled_rows + other.labelled_rows, self.weight + other.weight
        return _CorrectedRows(
            self.by_text.merge(other.by_text), self.by_key, self.labels.merge(other.labels), *sums
        )


def _match(
    reader: ReviewReader, hashes: np.ndarray, keys: pa.Array, batches: Iterator[pa.RecordBatch]
) -> _CorrectedRows:
    found = _CorrectedRows()
    for rows in map(reader.identified, filter(len, batches)):
        found.by_text.add(rows_of(rows.take(np.isin(rows.hashes(), hashes))))
        own_keys = as_keys(rows.columns[KEY])
        has_key = pc.is_in(own_keys, keys).to_numpy(zero_copy_only=False)
        found.add_keyed(zip(own_keys.filter(has_key).to_pylist(), rows_of(rows.take(has_key)), strict=True))
        if len(labelled := rows.take(has_label(rows))):
            labels = count_labels(labelled)
            found = found.merge(
                _CorrectedRows(labels=labels, labelled_rows=len(labelled), weight=labels.weight)
            )
    return found


class _LabelParser:
    """From what a person typed to a label as the corpus spells it."""

    def __init__(self, classes: Sequence[str], multilabel: bool, regression: bool) -> None:
        self._classes, self._multilabel, self._regression = classes, multilabel, regression
        self._exact = {printable(name).strip(): name for name in reversed(classes)}
        self._loose = {meaning_of(printable(name)): name for name in reversed(classes)}

    def __call__(self, line: CorrectedLine) -> str | None:
        if not line.label:
            return None
        if self._regression:
            return self._number(line)
        if not self._multilabel:
            return self._class(line.label, line)
        items = map(str.strip, line.label.replace(JOINER, self._separator).split(self._separator))
        return JOINER.join(dict.fromkeys(self._class(item, line) for item in items if item))

    @property
    def _separator(self) -> str:
        return separator_for(self._classes)

    def _class(self, name: str, line: CorrectedLine) -> str:
        """A slip of the finger would become a class of one row, so a new class must be declared."""
        if found := self._exact.get(name) or self._loose.get(meaning_of(name)):
            return found
        several = f" Put {self._separator} between several labels." * self._multilabel
        raise SparkpoolError(
            f"The label {name[:80]!r} of {line.place} is no class.{did_you_mean(name, self._exact)}{several} "
            f"If it is a new class, add it to the workbook's sheet {CLASSES}, to --classes or to the corpus."
        )

    @staticmethod
    def _number(line: CorrectedLine) -> str:
        try:
            if isfinite(number := float(line.label)):
                return repr(number)
        except ValueError:
            pass
        raise SparkpoolError(
            f"The label {line.label[:80]!r} of {line.place} is no number. Write it as in 1234.5."
        )


class Correcting:
    """Creating it reads the corpus once, and refuses corrections that cannot be applied."""

    def __init__(
        self,
        files: CorrectionFiles,
        data: LabelledTexts,
        has_id: bool,
        regression: bool,
        classes: Sequence[str],
    ) -> None:
        """`classes` may be given to rows even if no row has them yet."""
        self._has_id, self._outdated, self._lacking = has_id, list[CorrectedLine](), list[CorrectedLine]()
        if not regression:
            data.read_labels_by_name(data.class_names)
        reader = ReviewReader.of(data.readers[0][1], Relabelling()).only([])
        hashes = np.array([self._text_hash(line) for line in files.lines], np.uint64)
        keys = as_keys(pa.array([line.key for line in files.lines], pa.large_string()))
        task = partial(_match, reader, hashes, keys.filter(pc.not_equal(keys, "")))
        self._found = found = data.source.fold(reader.names, task, "Finding the corrected rows")
        self._by_text: dict[int, list[ReviewRow]] = {}
        for row in found.by_text.in_order():
            self._by_text.setdefault(row.fingerprint.text, []).append(row)

        self._positions = 0 if regression else count_positions(found.labels, data)
        own = group_spellings(found.labels.counts, data.input_options.exact_labels)
        names = [*(map(str, range(self._positions)) if self._positions else own), *data.class_names]
        multilabel = bool(found.labelled_rows and found.labels.multilabel)
        self._parse = _LabelParser([*names, *classes, *files.classes], multilabel, regression)
        self.corrections = self._settle(list(zip(files.lines, keys.to_pylist(), strict=True)))
        self._report(files.lines, keys.to_pylist())

    @staticmethod
    def _text_hash(line: CorrectedLine) -> int:
        if line.fingerprint:
            return line.fingerprint.text
        return int(hash_texts(pa.array([line.text], pa.large_string()))[0])

    def _rows_meant(self, line: CorrectedLine, key: str) -> tuple[list[ReviewRow], bool]:
        """The rows, and whether the key found them. The text goes first: spreadsheets spoil keys."""
        if (line.fingerprint or line.text) and (rows := self._by_text.get(self._text_hash(line))):
            return rows, False
        return [self._found.by_key[key]] if self._has_id and key in self._found.by_key else [], True

    def _settle(self, lines: Sequence[tuple[CorrectedLine, str]]) -> list[Correction]:
        """One correction for each row that is meant, the latest last."""
        settled: dict[RowFingerprint | str, tuple[CorrectedLine, Correction]] = {}
        for line, key in lines:
            rows, by_key = self._rows_meant(line, key)
            label = self._parse(line) if line.is_edited else None
            same = [row for row in rows if not line.fingerprint or row.fingerprint[1] == line.fingerprint[1]]
            if line.is_edited and not rows:
                self._lacking.append(line)
            elif line.is_edited and not same and _meaning(label) not in [_meaning(row.label) for row in rows]:
                self._outdated.append(line)
            for row in same:
                new = Correction(row, label if line.is_edited else row.label, by_key)
                earlier_line, earlier = settled.pop(key if by_key else row.fingerprint, (line, new))
                if earlier_line.sheet == line.sheet and _meaning(earlier.label) != _meaning(new.label):
                    raise SparkpoolError(
                        f"Two lines give one row different labels, {earlier_line.label[:80]!r} and "
                        f"{line.label[:80]!r}: see {line.place}. Delete one of them."
                    )
                settled[key if by_key else row.fingerprint] = line, new
        return [correction for _, correction in settled.values()]

    def _report(self, lines: Sequence[CorrectedLine], keys: Sequence[str]) -> None:
        if self._lacking:
            first, *others = self._lacking
            listed = ", ".join(repr(line.key[:80]) for line in others[:10] if line.key)
            more = f" So it is with {len(others):,} more{': ' * bool(listed)}{listed}." * bool(others)
            raise SparkpoolError(
                f"The corpus lacks {first.place}, which has a corrected label.{more} If such rows have left "
                "the corpus, delete their lines. Otherwise check --input, --text, --where and --id."
            )
        if self._outdated:
            log.warning(
                "Corrections that are left out, since the corpus has given their rows another label after "
                "the review: %s. The first is %s.",
                f"{len(self._outdated):,}",
                self._outdated[0].place,
            )
        unknown = [
            line
            for line, key in zip(lines, keys, strict=True)
            if line.is_edited and key and key not in self._found.by_key
        ]
        if unknown:
            log.warning(
                "Corrected rows that were found by their text, since the corpus lacks their key: %s. "
                "The first is %s.",
                f"{len(unknown):,}",
                unknown[0].place,
            )

    @property
    def relabelling(self) -> Relabelling:
        numbered, found = list(enumerate(self.corrections)), self._found
        keys = as_keys(pa.array([each.row.key for each in self.corrections], pa.large_string())).to_pylist()
        return Relabelling(
            {each.row.fingerprint: number for number, each in numbered if not each.by_key},
            {keys[number]: number for number, each in numbered if each.by_key},
            [each.label for each in self.corrections],
            [each.changes for each in self.corrections],
            bool(self._positions),
            found.weight / found.labelled_rows if found.labelled_rows else 1.0,
        )

    @property
    def facts(self) -> dict[str, Any]:
        """For the summary. Rows are counted with their copies."""
        counts = dict.fromkeys(("changed", "added", "cleared", "unchanged"), 0)
        for each in self.corrections:
            change = "added" if each.row.label is None else "cleared" if each.label is None else "changed"
            counts[change if each.changes else "unchanged"] += each.row.copies
        return counts | {"outdated": len(self._outdated)}
