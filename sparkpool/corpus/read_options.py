"""How corpus files are to be read, and what becomes of the parts that cannot be."""

from dataclasses import dataclass

from sparkpool.errors import SparkpoolError, did_you_mean

FORMATS = ("csv", "tsv", "jsonl", "parquet", "text")
MAX_COLUMNS = 10_000
BATCH_ROWS = 10_000
BATCH_BYTES = 8 << 20
CONTENT_BYTES = 2_000

ENCODING_ADVICE = "Name the file's encoding with --encoding, such as cp1252 or utf-16."


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None  # else from each file's name
    columns: tuple[str, ...] | None = None  # for a file with no header
    encoding: str = "utf-8"
    delimiter: str | None = None  # else from each file's first rows
    bad_rows: str = "fail"
    texts: tuple[str, ...] = ("text",)  # the columns that must hold text

    def __post_init__(self) -> None:
        if self.format not in (None, *FORMATS):
            raise SparkpoolError(
                f"--format is {self.format!r}, but must be one of {', '.join(FORMATS)}."
                + did_you_mean(str(self.format), FORMATS)
            )
        if self.bad_rows not in ("fail", "quarantine"):
            raise SparkpoolError(f"--bad-rows is {self.bad_rows!r}, but must be fail or quarantine.")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise SparkpoolError(f"There is no encoding {self.encoding!r}. {ENCODING_ADVICE}") from None
        if self.delimiter in ("\\t", "tab"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter.encode()) != 1 or self.delimiter in '"\r\n'):
            raise SparkpoolError(
                f"--delimiter is {self.delimiter!r}, but must be `tab` or one ASCII character "
                "other than a quote or a line break."
            )
        if self.delimiter and self.format == "text":
            raise SparkpoolError("--format text reads whole lines, and --delimiter divides them. Drop one.")
        if self.columns is not None and not 0 < len(set(self.columns)) == len(self.columns):
            raise SparkpoolError(f"--columns must name each column once, but is {','.join(self.columns)!r}.")

    @property
    def quarantines(self) -> bool:
        return self.bad_rows == "quarantine"


@dataclass(frozen=True)
class BadRow:
    file: str
    row: int | None  # None for a whole file, or the rest of one
    reason: str
    content: str = ""

    def as_error(self) -> SparkpoolError:
        if self.row is None:
            return SparkpoolError(
                f"Cannot read {self.file}. {self.reason} To set such files aside, use --bad-rows quarantine."
            )
        return SparkpoolError(
            f"Cannot read row {self.row} of {self.file}: {self.content[:200]!r}. {self.reason} "
            "Mend it, or set such rows aside with --bad-rows quarantine."
        )


class BadFile(Exception):
    """A file cannot be read any further. Holds a reason in whole sentences, without the file's name."""

    def at_row(self, row: int) -> "BadFile":
        return (
            type(self)(f"{self} Reading stopped before row {row:,}.") if row > 1 else type(self)(*self.args)
        )


class MissingColumn(BadFile):
    """A file lacks a column that the user named."""


class Unreachable(SparkpoolError):
    """The storage failed, or a file changed under the reader. That says nothing about the file's content, so
    it is never set aside: the run fails, and the next one may well succeed."""
