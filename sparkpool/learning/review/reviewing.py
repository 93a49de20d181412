"""A round of review around one training: corrections go in before it, and a workbook comes out after it."""

import os
from collections.abc import Sequence
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.learning.data.label_survey import read_labels_as_trained
from sparkpool.learning.data.labelled_texts import LabelledTexts
from sparkpool.learning.data.rows import TEXT
from sparkpool.learning.data.targets import Classes
from sparkpool.learning.predictor import Predictor
from sparkpool.learning.review.correcting import Correcting, Correction
from sparkpool.learning.review.correction_files import CorrectionReader
from sparkpool.learning.review.distinct_rows import ReviewRow, ReviewSample, batch_of, draw_sample
from sparkpool.learning.review.doubts import Doubting
from sparkpool.learning.review.informative_rows import MAX_CANDIDATES, choose_informative
from sparkpool.learning.review.review_reader import Relabelling, ReviewReader
from sparkpool.learning.review.review_workbook import (
    EARLIER,
    SUSPECTS,
    UNLABELLED,
    SheetLine,
    label_cell,
    separator_for,
    workbook_bytes,
)
from sparkpool.learning.review.suspects import find_suspects, pooled_features
from sparkpool.learning.training.steps import TrainingOptions
from sparkpool.store.location import Location, PathLike, storage_errors

Paths = PathLike | Sequence[PathLike] | None

REVIEW_ROWS = 500
MAX_FITTED_TEXTS = 100_000
_MAX_SCORES = 1 << 24  # texts times classes
_MAX_TEXT_BYTES = 24 << 20  # Their terms take about 24 times as much.
_UNLABELLED_TEXTS = 10_000


class Review:
    """Creating it checks the options and reads the corrections, so that a mistake costs no training."""

    def __init__(
        self, review: PathLike | None, review_rows: int | None, corrections: Paths, reader: CorrectionReader
    ) -> None:
        if review_rows is not None and review is None:
            raise SparkpoolError("--review-rows is for --review. Give that too, or leave it out.")
        self._rows = REVIEW_ROWS if review_rows is None else review_rows
        if not 0 < self._rows <= MAX_CANDIDATES:
            raise SparkpoolError(f"--review-rows must be from 1 to {MAX_CANDIDATES:,}, not {review_rows}.")
        self.file = None if review is None else Location.of(review)
        if self.file:
            _check_can_write(self.file)
        paths = [corrections] if isinstance(corrections, str | os.PathLike) else list(corrections or ())
        self._files = reader.read(paths)
        self._corrections, self._relabelling = list[Correction](), Relabelling()
        # A corpus need not have the --id of a shared TOML file, unless it is used.
        self.id = reader.id if self.file or paths else None
        self.checksum = self._files.checksum
        self.facts: dict[str, Any] = {}  # for the summary

    def correct(self, data: LabelledTexts, options: TrainingOptions) -> LabelledTexts:
        """Make `data` give the corrected labels from now on, and return it."""
        if not self._files.lines:
            return data
        named = list(options.classes.descriptions) if options.classes else []
        correcting = Correcting(self._files, data, bool(self.id), options.regression, named)
        self._corrections, self._relabelling = correcting.corrections, correcting.relabelling
        data.readers = [(data.source, ReviewReader.of(data.readers[0][1], self._relabelling))]
        self.facts["corrections"] = correcting.facts
        return data

    def write(self, data: LabelledTexts, predictor: Predictor) -> None:
        """Write the workbook, if one was asked for. `predictor` was trained on `data`, after `correct`."""
        if not self.file:
            return
        target = predictor.target
        read_labels_as_trained(data, target, predictor.input_options)
        reader = ReviewReader.of(data.readers[0][1], self._relabelling).only([])
        classes = target.names if isinstance(target, Classes) else []
        labelled = min(MAX_FITTED_TEXTS, _MAX_SCORES // (len(classes) or 1))
        sample = draw_sample(data.source, reader, labelled, _UNLABELLED_TEXTS, _MAX_TEXT_BYTES)
        suspects = find_suspects(data.source, reader, sample, predictor.encoders[0], target, self._rows)
        separator = separator_for(classes)

        def line(row: ReviewRow, suggestion: str | None) -> SheetLine:
            label, suggested = (label_cell(each, separator) for each in (row.label, suggestion))
            return SheetLine(row.key, row.text, label, suggested, "", row.copies, label, str(row.fingerprint))

        def earlier_line(correction: Correction) -> SheetLine:
            own = line(correction.row, None)._replace(label=label_cell(correction.label, separator))
            return own._replace(checked="x", fingerprint="" if correction.by_key else own.fingerprint)

        sheets = {
            SUSPECTS: [line(suspect.row, suspect.suggestion) for suspect in suspects],
            UNLABELLED: [line(*each) for each in _informative_rows(sample, predictor, self._rows)],
        }
        facts = {"file": str(self.file), **{title.lower(): len(lines) for title, lines in sheets.items()}}
        if self._corrections:
            sheets[EARLIER] = list(map(earlier_line, self._corrections))
        _write_new(self.file, workbook_bytes(sheets, classes, separator if target.multilabel else None))
        self.facts["review"] = facts


def _informative_rows(sample: ReviewSample, predictor: Predictor, count: int) -> list[tuple[ReviewRow, str]]:
    """Each with its suggestion. A text that has a labelled copy teaches nothing new."""
    labelled_texts = {row.fingerprint.text for row in sample.labelled}
    rows = [r for r in sample.unlabelled if r.correction < 0 and r.fingerprint.text not in labelled_texts]
    if not rows:
        return []
    doubting, encoder = Doubting(predictor.target, predictor.calibration), predictor.encoders[0]
    scores = predictor.scores(batch_of(rows).columns[TEXT])
    features, labelled = (pooled_features(encoder, each) for each in (rows, sample.labelled))
    chosen = choose_informative(features, doubting.margins(scores), labelled, count)
    return list(zip((rows[at] for at in chosen), doubting.suggestions(scores[chosen]), strict=True))


def _exists(file: Location) -> SparkpoolError:
    return SparkpoolError(
        f"{file} exists, and a review is never overwritten, since it may hold someone's work. "
        "Give --review a new name. To train with that file's edits, give it to --corrections."
    )


def _check_can_write(file: Location) -> None:
    if not file.name.lower().endswith(".xlsx"):
        raise SparkpoolError(f"--review writes a workbook, so {file} must have a name that ends in .xlsx.")
    with storage_errors(f"write {file}"):
        if file.exists() or (file.on_disk and file.on_disk.is_symlink()):
            raise _exists(file)
        file.parent.make_folder()
        if file.on_disk and not os.access(file.on_disk.parent, os.W_OK):
            raise PermissionError("its folder is read-only")


def _write_new(file: Location, content: bytes) -> None:
    """A file may have got the name during the training. Only a local disk can rule that out atomically."""
    with storage_errors(f"write {file}"):
        try:
            if file.on_disk:
                file.on_disk.touch(exist_ok=False)
            elif file.exists():
                raise FileExistsError
        except FileExistsError:
            raise _exists(file) from None
        try:
            file.write_bytes(content)
        except BaseException:  # Half a workbook would block the next run.
            file.delete()
            raise
