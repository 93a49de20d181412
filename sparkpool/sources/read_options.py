"""The settings for reading corpus files, and the ways in which reading can fail."""

from dataclasses import dataclass, field

from sparkpool.errors import SparkpoolError

FORMATS = ("csv", "tsv", "jsonl", "parquet", "arrow", "xlsx", "text", "fasttext", "documents")
MAX_COLUMNS = 10_000
MAX_WHOLE_BYTES = 256 << 20  # of a file that can only be loaded whole
BATCH_ROWS = 10_000
BATCH_BYTES = 8 << 20
CONTENT_BYTES = 2_000  # how much of a bad row is kept in the quarantine
VALUE_LETTERS = 200  # the longest of its other values that is kept beside it

ENCODING_ADVICE = "If it is text, name its encoding with --encoding, such as cp1252 or utf-16."


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None  # None: go by each file's name
    columns: tuple[str, ...] | None = None  # for a file with no header
    encoding: str = "utf-8"
    delimiter: str | None = None  # None: detect it in each file's first rows
    bad_rows: str = "fail"
    quote: str | None = None  # a character or "none". None: double quotes, which are optional in TSV
    escape: str | None = None  # None: a quote inside a field is doubled
    rows_at: str | None = None  # the JSON key or the sheet that holds the rows
    conversion: str = ""  # set by the readers: "xlsx" or "json" if a file is first converted to lines
    texts: tuple[str, ...] = ("text",)  # the columns that must hold text
    flags: tuple[tuple[str, str], ...] = ()  # for messages: the named columns, each with its flag

    def __post_init__(self) -> None:
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise SparkpoolError(f"There is no encoding {self.encoding!r}. Check --encoding.") from None
        if self.delimiter in ("\\t", "tab"):  # a tab is hard to type in a shell
            object.__setattr__(self, "delimiter", "\t")
        for name, word in ("delimiter", "tab"), ("quote", "none"), ("escape", "\\"):
            value = getattr(self, name)
            if value not in (None, word) and (len(value) != 1 or not value.isascii() or value in "\r\n"):
                raise SparkpoolError(f"--{name} is {value!r}, but must be `{word}` or one ASCII character.")
        if self.delimiter and self.delimiter in (self.quote or '"', self.escape):
            raise SparkpoolError("--delimiter must differ from --quote and --escape.")
        if self.delimiter and self.format in ("text", "fasttext", "documents"):
            raise SparkpoolError(f"--format {self.format} has no fields for --delimiter to divide. Drop one.")
        if self.columns is not None and not 0 < len(set(self.columns)) == len(self.columns):
            raise SparkpoolError(f"--columns must name each column once, but is {','.join(self.columns)!r}.")

    def flag_of(self, column: str) -> str:
        """A column that no flag names is one that a predictor needs, so the input is what must change."""
        return dict(self.flags).get(column, "--text" if column in self.texts else "another --input")

    @property
    def quarantines(self) -> bool:
        return self.bad_rows == "quarantine"


@dataclass(frozen=True)
class BadRow:
    """A row, or a whole file, that could not be read."""

    file: str
    row: int | None  # None for a whole file
    reason: str
    content: str = ""
    # The row's short values that could be read, as text. They tell whose row it is.
    values: dict[str, str | None] = field(default_factory=dict, compare=False)

    def as_error(self) -> SparkpoolError:
        if self.row is None:
            return SparkpoolError(
                f"Cannot read {self.file}. {self.reason} To set such files aside, use --bad-rows quarantine."
            )
        return SparkpoolError(
            f"Cannot read row {self.row} of {self.file}: {self.content[:200]!r}. {self.reason} "
            "Correct it, or set such rows aside with --bad-rows quarantine."
        )


class BadFile(Exception):
    """A file's content cannot be read. The message is in whole sentences, and omits the file's name."""


class MissingColumn(BadFile):
    """A file lacks a column that the user named."""


class Unreachable(SparkpoolError):
    """The storage failed, or a file changed while it was read. The run fails, and nothing is quarantined."""
