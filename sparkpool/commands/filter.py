"""`sparkpool filter`: a predictor and a corpus in, the rows with the best scores out."""

from dataclasses import replace

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Names, SelectionSettings, setting
from sparkpool.commands.common.trained_text import with_trained_text
from sparkpool.commands.common.writing import describe_written, write_corpus
from sparkpool.learning.filtering import FilterOptions, filtering_operation
from sparkpool.learning.predictor import Predictor


class FilterSettings(SelectionSettings):
    predictor: str = setting(..., "DIR", "a predictor from `sparkpool train`")
    keep_share: float | None = setting(None, "SHARE", "keep this share of the rows, the best (0 to 1)")
    min_score: float | None = setting(None, "SCORE", "keep the rows that score at least this")
    score_class: str | int | bool | None = setting(
        None, "LABEL", "for a classifier: the class whose probability is the score"
    )
    pair_text: str | None = setting(None, "COL", "the second text column, for a predictor of pairs")
    keep: Names | None = setting(None, "COL", "a column to write; without it, all are")


def filter(settings: FilterSettings, context: Context) -> Summary:
    options = FilterOptions(**settings.model_dump(include=set(FilterOptions.__annotations__)))
    predictor = Predictor.open(settings.predictor)
    settings = with_trained_text(settings, predictor, context)
    # A document has no column for its name, and is not whole without it.
    operation = replace(filtering_operation(predictor, options), traces_rows=settings.format == "documents")
    summary = write_corpus(settings, context, operation)
    return {"dropped_rows": 0, "min_score": None, **summary, "keep_share": options.keep_share}


def describe(summary: Summary) -> list[str]:
    first, *others = describe_written(summary, "Wrote")
    lines, scored = [first], summary["rows"] + summary["dropped_rows"]
    if scored and summary["min_score"] is not None:
        lines.append(f"Kept {summary['rows']:,} of {scored:,} rows ({summary['rows'] / scored:.1%}).")
        if summary["keep_share"]:
            lines.append(f"For the same threshold in later runs, give --min-score={summary['min_score']!r}")
    return lines + others
