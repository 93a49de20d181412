"""A destination: a folder of one layout, which says what may join it and publishes it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, ClassVar

import pyarrow as pa

from sparkpool.destinations.folder.erased import Erased, leave_out
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.features.folder import FeatureFile, schema_as_text, schema_from
from sparkpool.store.formats import FileEntry, OutputManifest, Recipe, with_version
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher, changed_keys, with_sizes

_LAYOUTS = {
    "whole": "one result of `sparkpool encode` or `predict` that is not partitioned",
    "partitions": "partitions from --partition-by",
    "files": "the batches of `sparkpool stream`",
    "dataframe": "the batches of write_stream",
}


class Destination(ABC):
    """`recipe` is what decides the result."""

    reserved: ClassVar[tuple[str, ...]] = ()  # names that its folders give to columns
    partition_by: str | None = None

    def __init__(
        self, publisher: Publisher[OutputManifest], recipe: Recipe, layout: str, adds_columns: bool
    ) -> None:
        self.folder, self.recipe, self.adds_columns = publisher.folder, recipe, adds_columns
        if (existing := publisher.existing) and (found := _layout_of(existing)) != layout:
            way = (
                f"Pass --partition-by {existing['partition_by']}, or choose"
                if found == "partitions"
                else "Choose"
            )
            raise SparkpoolError(
                f"{self.folder} holds {_LAYOUTS[found]}. This job writes {_LAYOUTS[layout]}, and never "
                f"replaces or joins another layout, even with --overwrite. {way} a new folder."
            )

    @abstractmethod
    def existing(self) -> OutputManifest | None: ...

    def earlier(self) -> OutputManifest | None:
        """The manifest of the rows that new ones will stand beside."""
        return self.existing()

    def is_up_to_date(self) -> bool:
        return False

    @abstractmethod
    def staging(self) -> Any:
        """A context that gives an empty folder to write into."""

    @abstractmethod
    def publish(self, content: OutputManifest, files: list[FileEntry], staging: Location) -> dict[str, Any]:
        """`content` describes these `files` alone. Returns what a summary should add."""

    def check_alike(self, fixed: Recipe) -> None:
        if not (earlier := self.earlier()):
            return
        kept, keep = earlier["settings"]["keep"], fixed["settings"]["keep"]
        if self.adds_columns and kept is not None and keep is not None and set(kept) <= set(keep):
            fixed = fixed | {"settings": fixed["settings"] | {"keep": kept}}
        if changed := changed_keys(earlier, fixed):
            raise SparkpoolError(
                f"The rows in {self.folder} were made with other {' and '.join(changed)}, and all must stay "
                f"alike, even with --overwrite. Go on with what `sparkpool inspect {self.folder}` shows, "
                "or encode everything again into a new folder."
            )

    def pinned_columns(self) -> pa.Schema | None:
        """The input's columns, as the first rows in the folder had them."""
        earlier = self.earlier()
        if not earlier or "input_schema" not in earlier or not _has_had_rows(earlier):
            return None
        return schema_from(earlier["input_schema"])

    def check_columns(self, schema: pa.Schema) -> None:
        """The first rows in a folder pin its columns, though others may be allowed to join them."""
        Erased.of(self.folder, self.existing()).check_columns(schema.names, self.folder)
        if not (earlier := self.earlier()) or not _has_had_rows(earlier):
            return
        old = [f"{column['name']!r} ({column['type']})" for column in earlier["schema"]]
        if self.adds_columns:
            schema = pa.schema([field for field in schema if field not in _new_fields(earlier, schema)])
        for before, now in zip_longest(
            old, (f"{f.name!r} ({f.type})" for f in schema), fillvalue="no column"
        ):
            if before != now:
                raise SparkpoolError(
                    f"The columns of {self.folder} are pinned: it has {before} where the input now gives "
                    f"{now}. Give the input the columns that it had, let a new one join with --add-columns, "
                    "or choose a new folder."
                )

    def lasting(self, schema: pa.Schema) -> dict[str, Any]:
        """What the next manifest must go on saying, once rows of `schema` have joined."""
        existing, earlier = self.existing(), self.earlier()
        keys = {"erased": existing["erased"]} if existing and "erased" in existing else {}
        if earlier and _has_had_rows(earlier):
            before = schema_from(earlier["added_schema"]) if "added_schema" in earlier else ()
            if added := [*before, *_new_fields(earlier, schema)]:
                keys["added_schema"] = schema_as_text(pa.schema(added))
        return keys

    def sift(
        self, files: list[FileEntry], schema: pa.Schema, staging: Location, engine: Engine
    ) -> tuple[list[FileEntry], int]:
        """The staged files without what was deleted from this folder before, and how many rows that is."""
        if not (existing := self.existing()) or not Erased.of(self.folder, existing).rules:
            return files, 0

        def as_file(entry: FileEntry) -> FeatureFile:
            by = "partition" in entry and (0, schema.field(existing["partition_by"]), entry["partition"])
            return FeatureFile(staging / entry["name"], entry.get("rows", 0), by or None)

        staged = [(entry, as_file(entry)) for entry in with_sizes(staging, files)]
        kept = leave_out(engine, self.folder, existing["erased"], staging, staged)
        return [entry for entry in kept if entry.get("rows") != 0], rows_in(files) - rows_in(kept)


def rows_in(files: list[FileEntry]) -> int:
    return sum(file.get("rows", 0) for file in files)


def _has_had_rows(manifest: OutputManifest) -> bool:
    return (
        bool(manifest["counts"]["rows"]) or "erased" in manifest or "withdrawn" in manifest.get("stream", ())
    )


def _new_fields(earlier: OutputManifest, schema: pa.Schema) -> list[pa.Field]:
    names = {column["name"] for column in earlier["schema"]}
    return [field for field in schema if field.name not in names]


def _layout_of(manifest: OutputManifest) -> str:
    if "stream" in manifest:
        return manifest["stream"]["source"]
    return "partitions" if manifest.get("partition_by") else "whole"


class Whole(Destination):
    """Each run replaces all of it."""

    def __init__(
        self,
        publisher: Publisher[OutputManifest],
        recipe: Recipe,
        overwrite: bool,
        layout: str = "whole",
        adds_columns: bool = False,
    ) -> None:
        super().__init__(publisher, recipe, layout, adds_columns)
        self._publisher, self._overwrite = publisher, overwrite

    def existing(self) -> OutputManifest | None:
        return self._publisher.existing

    def earlier(self) -> OutputManifest | None:
        return None

    def is_up_to_date(self) -> bool:
        return self._publisher.is_up_to_date(self.recipe, self._overwrite)

    @contextmanager
    def staging(self) -> Iterator[Location]:
        yield self._publisher.staging

    def publish(self, content: OutputManifest, files: list[FileEntry], staging: Location) -> dict[str, Any]:
        content, old = with_version(content), existing["files"] if (existing := self.existing()) else []
        content.pop("input_schema", None)  # no later run has to fit it
        self._publisher.publish(
            content, files, [file for file in old if file["name"] == content.get("erased")]
        )
        return {}
