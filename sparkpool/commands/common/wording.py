"""Lines of a summary that several commands print."""

from sparkpool.commands.common.context import Summary
from sparkpool.errors import count_of

_MANY_UNFAMILIAR = 0.2


def describe_teaching(fitted: Summary) -> list[str]:
    if not (facts := fitted.get("teaching")):
        return []
    before, after = facts["before"], facts["after"]
    return [
        f"The embedding table was taught with {facts['texts']:,} texts or sentences. "
        f"On {facts['held_out']:,} other texts, the "
        f"cosine to the teacher went from {before['cosine']:.3f} to {after['cosine']:.3f}, and the share of "
        f"its ten nearest neighbours found from {before['neighbours']:.0%} to {after['neighbours']:.0%}."
    ]


def describe_unfamiliar(share: float) -> str:
    advice = " Check the input's language, encoding and text column." if share > _MANY_UNFAMILIAR else ""
    return f"Unfamiliar texts, unlike those of training: {share:.1%}.{advice}"


def describe_withheld(counts: Summary) -> list[str]:
    if not (withheld := counts.get("withheld_rows")):
        return []
    return [
        f"The quarantine omits the content of {count_of(withheld, 'bad row')}, which could be among the "
        "deleted. To mend such rows, keep the input files that it names."
    ]


def describe_counts(counts: Summary) -> list[str]:
    """Lines on the `counts` of a manifest, or on a summary that holds them."""
    lines = []
    if counts["quarantined_rows"] or counts["quarantined_files"]:
        files = (
            f", and {count_of(counts['quarantined_files'], 'unreadable file')}"
            if counts["quarantined_files"]
            else ""
        )
        passed_on = counts["rows"] - counts.get("extra_rows", 0)
        dropped = f" + {counts['dropped_rows']:,} dropped" if counts.get("dropped_rows") else ""
        lines.append(
            f"Rows: {counts['rows_in']:,} in = {passed_on:,} out{dropped} + {counts['quarantined_rows']:,} "
            f"quarantined{files}; see _quarantine/."
        )
    lines += describe_withheld(counts)
    if erased := counts.get("erased_rows"):
        lines.append(f"Rows left out because they were deleted from this folder before: {erased:,}.")
    if blank := counts.get("blank_rows"):
        lines.append(f"Blank rows skipped: {blank:,}.")
    if counts["tokens"]:
        lines.append(f"Known tokens: {counts['known_share']:.1%} of {counts['tokens']:,}.")
    if (unfamiliar := counts.get("unfamiliar_share")) is not None:
        lines.append(describe_unfamiliar(unfamiliar))
    if counts["empty_rows"]:
        lines.append(f"Rows with no known word: {counts['empty_rows']:,}.")
    if unknown := counts.get("unknown_words"):
        listed = ", ".join(f"{entry['word']!r} ({entry['count']})" for entry in unknown)
        lines.append(f"Commonest unknown words in a sample: {listed}.")
    return lines
