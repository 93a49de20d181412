"""Limits that a result must meet before it is published."""

from dataclasses import dataclass

from sparkpool.errors import GateError, SparkpoolError, count_of
from sparkpool.store.formats import Counts


@dataclass(frozen=True)
class Gates:
    max_bad_share: float | None = None
    min_known_share: float | None = None
    min_rows: int | None = None
    max_unfamiliar_share: float | None = None

    def __post_init__(self) -> None:
        shares = {"max-bad": self.max_bad_share, "min-known": self.min_known_share}
        for flag, share in (shares | {"max-unfamiliar": self.max_unfamiliar_share}).items():
            if share is not None and not 0 <= share <= 1:
                raise SparkpoolError(f"--{flag}-share is {share:g}, but must be from 0 to 1: 5% is 0.05.")
        if self.min_rows is not None and self.min_rows < 0:
            raise SparkpoolError(f"--min-rows is {self.min_rows}, but must be 0 or more.")

    def check(self, counts: Counts, files: int = 0, subject: str = "The output") -> None:
        """`files` is the number of input files behind `counts`."""
        failed = self._failures(counts, files)
        if failed:
            raise GateError(
                f"{subject} was not published: {'; '.join(failed.values())}. "
                "Fix the input or change the limit, and run again.",
                {"gates": list(failed), "refused": counts},
            )

    def _failures(self, counts: Counts, files: int) -> dict[str, str]:
        failed = {}
        # The number of rows in an unreadable file is unknown, so the share of bad files is checked too.
        bad = (
            (counts["quarantined_rows"], counts["rows_in"], "rows"),
            (counts["quarantined_files"], files, "files"),
        )
        for count, total, unit in bad:
            if self.max_bad_share is not None and total and count / total > self.max_bad_share:
                failed["max_bad_share"] = (
                    f"{count:,} of {total:,} {unit} are bad, more than --max-bad-share {self.max_bad_share:g}"
                )
        known = counts["known_share"] or 0.0  # Rows without any token count as wholly unknown.
        if self.min_known_share is not None and counts["rows"] and known < self.min_known_share:
            failed["min_known_share"] = (
                f"{known:.1%} of its tokens are known, less than --min-known-share {self.min_known_share:g}"
            )
        unfamiliar, limit = counts.get("unfamiliar_share") or 0.0, self.max_unfamiliar_share
        if limit is not None and unfamiliar > limit:
            failed["max_unfamiliar_share"] = (
                f"{unfamiliar:.1%} of its texts are unlike the training texts, "
                f"more than --max-unfamiliar-share {limit:g}"
            )
        if self.min_rows is not None and counts["rows"] < self.min_rows:
            failed["min_rows"] = (
                f"it has {count_of(counts['rows'], 'row')}, fewer than --min-rows {self.min_rows}"
            )
        return failed
