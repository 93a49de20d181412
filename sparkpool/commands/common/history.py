"""A stream's batches, as `inspect` shows them."""

from collections import deque
from statistics import median

from sparkpool.commands.common.context import Summary
from sparkpool.store.formats import BatchRecord

FALL = 0.1  # in the share of known tokens, against the median of the batches before
_BATCHES_BEFORE = 20
_FEWEST_TOKENS = 30  # the share among fewer is mostly chance
_SHOWN = 10


def with_falls(history: list[BatchRecord]) -> list[Summary]:
    """Flagged batches are left out of the median, so a lasting fall stays flagged."""
    usual: deque[float] = deque(maxlen=_BATCHES_BEFORE)
    marked = []
    for record in history:
        share, counts = record["counts"]["known_share"] or 0.0, record["counts"]["tokens"] >= _FEWEST_TOKENS
        fell = bool(counts and usual and share < median(usual) - FALL)
        marked.append(
            {**record, "coverage_fell": fell, "usual_known_share": median(usual) if usual else None}
        )
        if counts and not fell:
            usual.append(share)
    return marked


def describe_history(history: list[Summary]) -> list[str]:
    lines = [f"Batches: {len(history):,}" + (f"; the last {_SHOWN}:" if len(history) > _SHOWN else "")]
    for record in history[-_SHOWN:]:
        counts, files = record["counts"], record["input_files"]
        known = "" if counts["known_share"] is None else f", {counts['known_share']:.1%} known"
        bad = counts["quarantined_rows"] + counts["quarantined_files"]
        lines.append(
            f"  {record['batch']:>5}  {record['written']}  {counts['rows']:,} rows{known}"
            + (f", {bad:,} quarantined" if bad else "")
            + (f", from {record['first_inputs'][0]}" if files else "")
            + (f" and {files - 1:,} more" if files > 1 else "")
            + ("  <- coverage fell" if record["coverage_fell"] else "")
        )
    if fallen := [record for record in history if record["coverage_fell"]]:
        first = fallen[0]
        lines.append(
            f"Coverage fell in {len(fallen):,} of the batches, first in batch {first['batch']}: "
            f"{first['counts']['known_share']:.1%} of its tokens are known, against "
            f"{first['usual_known_share']:.1%} before. Check the input's language, encoding and text column."
        )
    return lines
