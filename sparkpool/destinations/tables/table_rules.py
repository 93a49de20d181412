"""When a run may write to a table, whether that is a Delta table by path or a table in a catalog."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import pyarrow as pa

from sparkpool.columns import SOURCE_HASH
from sparkpool.destinations.destination import Destination, StagedOutput
from sparkpool.errors import OutOfDateError, SparkpoolError
from sparkpool.store.delta_log import is_delta
from sparkpool.store.formats import Kind, OutputManifest, Recipe
from sparkpool.store.location import Location
from sparkpool.store.manifest import new_manifest, open_result
from sparkpool.store.recipes import changed_keys
from sparkpool.store.table_record import CATALOG_PREFIX


def not_own_table(name: object) -> SparkpoolError:
    return SparkpoolError(
        f"{name} exists and sparkpool did not create it, so it is left alone, even with --overwrite. "
        "Choose a new table."
    )


def refuse_to_change_table(path: str, statement: Literal["DELETE", "OPTIMIZE"]) -> None:
    """`delete` and `compact` are for folders. A table's format has its own `statement` for the purpose."""
    if not (path.startswith(CATALOG_PREFIX) or is_delta(Location.of(path))):
        return
    place, record = open_result(path)
    if statement == "DELETE" and record.get("follows"):
        raise SparkpoolError(
            f"{place} follows {record['source']}, so the next run would bring the rows back. Delete them "
            "there, and run the --changed-only command again. Their bytes go when both tables are vacuumed."
        )
    instead = {
        "DELETE": "DELETE, and then VACUUM or expire_snapshots",
        "OPTIMIZE": "OPTIMIZE or rewrite_data_files",
    }
    raise SparkpoolError(f"{place} is a table. Use its format's own {instead[statement]}.")


def column_notes(schema: pa.Schema) -> list[Any]:
    return [{"name": field.name, "type": str(field.type)} for field in schema]


def _choice_of_rows(record: Mapping[str, Any]) -> dict[str, str | None]:
    return {"source": record["source"], "--where": record["settings"]["where"]}


@dataclass(frozen=True)
class TableRequest:
    """What a run asks of a table."""

    kind: Kind
    recipe: Recipe  # as for a folder, and "source": the path or the name of what is read
    overwrite: bool = False
    follows: bool = False  # --changed-only
    allow_shrink: bool = False


class TableDestination(Destination):
    """A run replaces all rows of the table or, if it follows a source, those that have changed there."""

    has_spark_types = True

    def __init__(self, name: str, request: TableRequest, existing: OutputManifest | None) -> None:
        """`existing` is the table's record, with its state under "table"."""
        self.name, self.request, self.existing = name, request, existing
        if request.follows:
            self.reserved_names = (SOURCE_HASH,)
        if existing and existing.keys() & {"stream", "stream_id"}:
            raise SparkpoolError(
                f"{name} holds the batches of a stream, which are never replaced, even with --overwrite. "
                "Choose a new table."
            )

    @abstractmethod
    def row_count(self) -> int:
        """How many rows the table has now."""

    @abstractmethod
    def column_names(self) -> list[str]:
        """The columns that the table has now, of which another writer may have added some."""

    @property
    def retained(self) -> OutputManifest | None:
        """The existing record, if this run brings those rows up to date rather than discarding them."""
        return self.existing if self.request.follows and not self.request.overwrite else None

    def is_up_to_date(self) -> bool:
        if self.existing is None or self.request.overwrite:
            return False
        recipe = {"kind": self.request.kind, **self.request.recipe}
        if self.request.follows:
            self._check_can_follow(self.existing, recipe)
            return self.is_as_last_run_left_it and not changed_keys(self.existing, recipe)
        if changed := changed_keys(self.existing, recipe):
            follow = ", or --changed-only and --id to follow a table" if changed == ["inputs"] else ""
            raise OutOfDateError(
                f"{self.name} already holds a result made with other {' and '.join(changed)}. "
                f"Pass --overwrite to replace it{follow}, or choose another table."
            )
        return True

    @property
    def is_as_last_run_left_it(self) -> bool:
        """Whether the last run followed the source, and nobody has changed a row here since."""
        return bool(self.retained and self.retained.get("follows") and self.retained["table"]["untouched"])

    def _check_can_follow(self, existing: OutputManifest, recipe: Recipe) -> None:
        settings = {k: v for k, v in recipe["settings"].items() if k not in ("where", "bad_rows")}
        making = {key: value for key, value in recipe.items() if key not in ("inputs", "source")}
        if changed := changed_keys(existing, making | {"settings": settings}):
            raise SparkpoolError(
                f"The rows in {self.name} were made with other {' and '.join(changed)}, and all must stay "
                "alike. Choose another table, or add --overwrite to encode every row again."
            )
        found, written = set(self.column_names()), {column["name"] for column in existing["schema"]}
        if dropped := written - found:
            raise SparkpoolError(
                f"Someone has dropped or renamed the column {min(dropped)!r} of {self.name}, whose rows must "
                "mirror its source. Add --overwrite to encode every row again, and --keep to choose columns."
            )
        if foreign := found - written:
            raise SparkpoolError(
                f"Someone has added the column {min(foreign)!r} to {self.name}, whose rows must mirror its "
                "source. Move it to a table of its own and drop it here, or discard it with --overwrite."
            )
        before, now = _choice_of_rows(existing), _choice_of_rows(recipe)
        for what in before if not self.request.allow_shrink else ():
            if before[what] != now[what]:
                raise SparkpoolError(
                    f"{self.name} follows another {what}: {before[what] or 'none'}, "
                    f"not {now[what] or 'none'}. Give the one that it had, or switch with --allow-shrink, "
                    "which removes the rows that the new one lacks."
                )

    @property
    def needs_new_record(self) -> bool:
        """Whether the table's record would still name another way to make it, if this run wrote nothing."""
        if not (self.retained and self.retained.get("follows")):
            return True
        return _choice_of_rows(self.retained) != _choice_of_rows(self.request.recipe)

    def keeps_rows(self, schema: pa.Schema) -> bool:
        """Whether unchanged rows can stay. If the source's columns have changed, all are written again."""
        return bool(self.retained and self.retained["schema"] == column_notes(schema))

    def record_for(self, staged: StagedOutput) -> OutputManifest:
        # A table's history outlives its rows, so it must not quote their words.
        metadata = {key: value for key, value in staged.metadata.items() if key != "unknown_words"}
        record: Any = {**self.request.recipe, **metadata, "schema": column_notes(staged.schema)}
        record.pop("input_schema", None)
        if staged.counts["quarantined_rows"] or staged.counts["quarantined_files"]:
            record["has_bad_rows"] = True
        return new_manifest(
            self.request.kind, record | {"follows": self.request.follows, "format_version": 1}, []
        )
