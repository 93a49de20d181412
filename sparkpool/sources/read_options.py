"""How corpus files are to be read, and what becomes of the parts that cannot be."""

from dataclasses import dataclass

from sparkpool.errors import SparkpoolError

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "xlsx", "text", "fasttext", "documents")
MAX_COLUMNS = 10_000
BATCH_ROWS = 10_000
BATCH_BYTES = 8 << 20
CONTENT_BYTES = 2_000

ENCODING_ADVICE = "If it is text, name its encoding with --encoding, such as cp1252 or utf-16."


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None  # else from each file's name
    columns: tuple[str, ...] | None = None  # for a file with no header
    encoding: str = "utf-8"
    delimiter: str | None = None  # else from each file's first rows
    bad_rows: str = "fail"
    quote: str | None = None  # or "none"; else double quotes, which in TSV may be stray
    escape: str | None = None  # else a quote is doubled
    rows_at: str | None = None  # a JSON key, or a sheet
    conversion: str = ""  # "xlsx" or "json", for a file that is loaded whole and rewritten as lines
    texts: tuple[str, ...] = ("text",)  # the columns that must hold text

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise SparkpoolError(f"There is no encoding {self.encoding!r}. Check --encoding.") from None
        if self.delimiter in ("\\t", "tab"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        for name, word in ("delimiter", "tab"), ("quote", "none"), ("escape", "\\"):
            mark = getattr(self, name)
            if mark not in (None, word) and (len(mark) != 1 or not mark.isascii() or mark in "\r\n"):
                raise SparkpoolError(f"--{name} is {mark!r}, but must be `{word}` or one ASCII character.")
        if self.delimiter and self.delimiter in (self.quote or '"', self.escape):
            raise SparkpoolError("--delimiter must differ from --quote and --escape.")
        if self.delimiter and self.format in ("text", "fasttext", "documents"):
            raise SparkpoolError(f"--format {self.format} has no fields for --delimiter to divide. Drop one.")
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


class MissingColumn(BadFile):
    """A file lacks a column that the user named."""


class Unreachable(SparkpoolError):
    """The storage failed, or a file changed. That says nothing of its content, so it is never set aside."""
