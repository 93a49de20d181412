"""Settings that several commands share. Each field is a flag and a TOML key of the same name."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

if TYPE_CHECKING:
    from sparkpool.sources.files import ReadOptions

_PATH_PLACEHOLDERS = {"PATH", "DIR", "FILE", "FILE.toml", "SOURCE"}
_Format = Literal["csv", "tsv", "jsonl", "parquet", "arrow", "xlsx", "text", "fasttext", "documents"]


def _one_or_more(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _comma_separated(value: Any) -> Any:
    return [name.strip() for name in value.split(",")] if isinstance(value, str) else value


def _lower(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _alone_if_one(value: Any) -> Any:
    return value[0] if isinstance(value, list) and len(value) == 1 else value


Names = Annotated[list[str], BeforeValidator(_one_or_more)]  # a flag that may repeat
NameOrNames = Annotated[str | list[str], BeforeValidator(_alone_if_one), Field(min_length=1)]
AnyCase = BeforeValidator(_lower)


def setting(default: Any, placeholder: str, help: str, **extra: Any) -> Any:
    """A field. `...` as default makes it required; `positional=True` gives it no flag, and
    `several=True` lets one flag take several values. A `placeholder` such as PATH or DIR marks a path."""
    return Field(default, description=help, json_schema_extra={"placeholder": placeholder, **extra})


def extras(field: FieldInfo) -> Any:
    """The `placeholder` and the other keywords that `setting` was given."""
    return field.json_schema_extra


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    # Top-level keys of a TOML file that are meant for other commands whenever the setting named is given.
    superseded_by: ClassVar[dict[str, tuple[str, ...]]] = {}

    @property
    def needs_spark(self) -> bool:
        return bool(
            getattr(self, "where", None)
            or getattr(self, "table", None)
            or getattr(self, "output_table", None)
            or getattr(self, "writer", "") == "spark"
        )

    def with_paths(self, change: Callable[[str], str]) -> Self:
        changed = {
            name: change(value) if isinstance(value, str) else list(map(change, value))
            for name, field in type(self).model_fields.items()
            if extras(field)["placeholder"] in _PATH_PLACEHOLDERS and (value := getattr(self, name))
        }
        return self.model_copy(update=changed)


class EngineSettings(Settings):
    cores: Annotated[int, Field(ge=1)] | None = setting(
        None, "N", "how many cores to use without Spark; default: all"
    )


class CorpusSettings(Settings):
    input: str | None = setting(
        None, "PATH", "a file, a folder or a glob, compressed or not, or a Delta table"
    )
    table: str | None = setting(None, "NAME", "a catalog table, in place of --input")
    text: Names = setting(["text"], "COL", "the text column; several are joined by a space")
    id: str | None = setting(None, "COL", "your key column, in place of source_file and source_row")
    where: str | None = setting(None, "SQL", "a Spark SQL condition that chooses rows")
    format: Annotated[_Format, AnyCase] | None = setting(
        None, "", "the files' format, if their names do not tell"
    )
    columns: Annotated[tuple[str, ...], BeforeValidator(_comma_separated)] | None = setting(
        None, "A,B,C", "the columns of files that have no header"
    )
    encoding: str = setting("utf-8", "NAME", "the files' text encoding")
    delimiter: str | None = setting(None, "CHAR", "the field separator, if the first rows do not tell")
    quote: str | None = setting(None, "CHAR", 'what encloses a field, or `none`; default: "')
    escape: str | None = setting(
        None, "CHAR", "what comes before a quote inside a field, if it is not doubled"
    )
    rows_at: str | None = setting(None, "KEY", "the JSON key, or the sheet, that holds the rows")
    escaped_newlines: bool = setting(False, "", r"read a literal \n in a text as a line break")
    bad_rows: Annotated[Literal["fail", "quarantine"], AnyCase] = setting(
        "fail", "", "stop at a malformed row, or set it aside and go on"
    )

    def read_options(self) -> "ReadOptions":
        from sparkpool.sources.files import ReadOptions

        texts = (*self.text, *filter(None, [getattr(self, "pair_text", None)]))
        flags = tuple(
            (column, flag_of(name))
            for name, field in type(self).model_fields.items()
            if extras(field)["placeholder"] == "COL"
            for column in _one_or_more(getattr(self, name)) or ()
        )
        own = self.model_dump(include=set(ReadOptions.__annotations__))
        return ReadOptions(**own, texts=texts, flags=flags)

    def corpus_recipe(self) -> dict[str, Any]:
        """What decides the rows and their texts, besides the files themselves."""
        return self.model_dump(mode="json", include=CorpusSettings.model_fields.keys() - {"input", "table"})


class SinkSettings(CorpusSettings):
    """Of every command that writes rows, `stream` included."""

    output: str | None = setting(None, "DIR", "the folder, or the Delta table, to write")
    output_table: str | None = setting(None, "NAME", "a catalog table to write, in place of --output")
    output_format: Annotated[Literal["parquet", "delta", "iceberg"], AnyCase] | None = setting(
        None, "", "default: parquet for --output, and for --output-table its catalog's format"
    )
    keep: Names | None = setting(None, "COL", "a column to keep; without it, all but the text ones are")
    add_columns: bool = setting(False, "", "let new input columns join a stream or a partitioned folder")
    writer: Annotated[Literal["auto", "arrow", "spark"], AnyCase] = setting(
        "auto", "", "who writes the Parquet: pyarrow inside the tasks, or Spark"
    )
    max_bad_share: float | None = setting(None, "SHARE", "publish nothing if more is quarantined (0 to 1)")
    min_known_share: float | None = setting(
        None, "SHARE", "publish nothing if fewer tokens are known (0 to 1)"
    )
    min_rows: int | None = setting(None, "N", "publish nothing if there are fewer rows")

    @model_validator(mode="after")
    def _has_an_output(self) -> Self:
        if self.output is None and self.output_table is None:
            raise ValueError(
                "--output is missing: the folder to write. For a catalog table, give --output-table."
            )
        return self


class OutputSettings(SinkSettings):
    """Of the commands that write rows in a single run."""

    overwrite: bool = setting(False, "", "replace what sparkpool wrote there before")
    changed_only: bool = setting(
        False, "", "write just the partitions, or in a table the rows, that are new or have changed"
    )
    allow_shrink: bool = setting(False, "", "with --changed-only, go on even though the output loses rows")
    partition_by: str | None = setting(
        None, "COL", "a folder for each value; a later run adds values, or with --overwrite replaces its own"
    )


class SelectionSettings(OutputSettings):
    """Of `filter` and `match`, which write texts and keys rather than features."""

    # At the top of a TOML file, these describe the features or the predictions.
    not_shared: ClassVar[tuple[str, ...]] = ("output", "output_table", "output_format", "top", "keep")
    not_shared += ("partition_by", "min_rows")

    output_format: Annotated[Literal["parquet", "jsonl", "delta", "iceberg"], AnyCase] | None = setting(  # type: ignore[assignment]
        None, "", "default: parquet for --output; jsonl is compressed with gzip"
    )
    # Class variables, so that they are no flags here.
    min_known_share: ClassVar[None] = None  # type: ignore[misc]
    changed_only: ClassVar[bool] = False  # type: ignore[misc]
    allow_shrink: ClassVar[bool] = False  # type: ignore[misc]
