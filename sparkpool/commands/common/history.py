"""A stream's batches, as `inspect` shows them."""

from collections import deque
from statistics import median

from sparkpool.commands.common.context import Summary
from sparkpool.store.formats import BatchRecord

# A batch is flagged if its share of known tokens is this far below the median of the batches before it.
_MAX_FALL = 0.1
_BATCHES_BEFORE = 20
_FEWEST_TOKENS = 30  # With fewer, the share is mostly noise.
_SHOWN = 10


def with_falls(history: list[BatchRecord]) -> list[Summary]:
    """Flag the batches whose coverage fell. The median omits them, so a lasting fall stays flagged."""
    usual: deque[float] = deque(maxlen=_BATCHES_BEFORE)
    marked = []
    for record in history:
        share = record["counts"]["known_share"] or 0.0
        has_enough_tokens = record["counts"]["tokens"] >= _FEWEST_TOKENS
        fell = bool(has_enough_tokens and usual and share < median(usual) - _MAX_FALL)
        marked.append(
            {**record, "coverage_fell": fell, "usual_known_share": median(usual) if usual else None}
        )
        if has_enough_tokens and not fell:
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
