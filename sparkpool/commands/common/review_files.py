"""The files of `train --review` and `--corrections`, and the lines of the summary about them."""

from collections.abc import Sequence

from sparkpool.commands.common.context import Summary
from sparkpool.commands.common.input import Input
from sparkpool.errors import SparkpoolError
from sparkpool.store.location import Location


def check_review_places(
    corpus: Input, predictor: str, review: str | None, corrections: Sequence[str]
) -> None:
    """A review has texts and labels, so among the corpus's files it would be read as more rows."""
    folder, corpus_files = Location.of(predictor).resolved(), {file.stored.location for file in corpus.files}
    for file in map(Location.of, [*corrections, *filter(None, [review])]):
        if file in corpus_files:
            raise SparkpoolError(
                f"{file} is both a part of --input and a review. Keep it apart from the corpus."
            )
        if file.root == folder.root and file.resolved().relative_to(folder).split("/")[0] != "..":
            raise SparkpoolError(f"{file} lies inside the predictor {folder}. Keep reviews outside it.")
    if review:
        corpus.check_apart_from(Location.of(review))


def describe_review(summary: Summary) -> list[str]:
    lines = []
    if counts := summary.get("corrections"):
        lines.append(
            f"Corrected labels: {counts['changed']:,} changed, {counts['added']:,} added, "
            f"{counts['cleared']:,} cleared and {counts['unchanged']:,} left as they were."
        )
        if counts["added"] and (summary.get("held_out") or summary.get("beats_baseline") is False):
            lines.append(
                "The rows that a review offers for labelling are the hardest, so scores on them are too low. "
                "For a fair score, `evaluate` on rows that were chosen at random."
            )
    if review := summary.get("review"):
        lines.append(
            f"Wrote {review['file']}. Doubtful labels: {review['suspects']:,}; rows to label: "
            f"{review['unlabelled']:,}. Edit its labels, and give it to --corrections."
        )
    return lines
