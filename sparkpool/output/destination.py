"""A destination: a folder of one layout, which says what may join it and publishes it."""

import base64
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any, ClassVar

import pyarrow as pa

from sparkpool.errors import SparkpoolError
from sparkpool.store.formats import FileEntry, OutputManifest, Recipe
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher, changed_keys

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

    def __init__(self, publisher: Publisher[OutputManifest], recipe: Recipe, layout: str) -> None:
        self.folder, self.recipe = publisher.folder, recipe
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

    def earlier(self) -> OutputManifest | None:
        """The manifest of the rows that new ones will stand beside."""
        return None

    def is_up_to_date(self) -> bool:
        return False

    @abstractmethod
    def staging(self) -> Any:
        """A context that gives an empty folder to write into."""

    @abstractmethod
    def publish(self, content: OutputManifest, files: list[FileEntry], staging: Location) -> dict[str, Any]:
        """`content` describes these `files` alone. Returns what a summary should add."""

    def check_alike(self, fixed: Recipe) -> None:
        if (earlier := self.earlier()) and (changed := changed_keys(earlier, fixed)):
            raise SparkpoolError(
                f"The rows in {self.folder} were made with other {' and '.join(changed)}, and all must stay "
                f"alike, even with --overwrite. Go on with what `sparkpool inspect {self.folder}` shows, "
                "or encode everything again into a new folder."
            )

    def pinned_columns(self) -> pa.Schema | None:
        """The input's columns, as the first rows in the folder had them."""
        earlier = self.earlier()
        if not earlier or "input_schema" not in earlier or not earlier["counts"]["rows"]:
            return None
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(earlier["input_schema"])))

    def check_columns(self, schema: pa.Schema) -> None:
        """The first rows in a folder pin its columns."""
        if not (earlier := self.earlier()) or not earlier["counts"]["rows"]:
            return
        old = [f"{column['name']!r} ({column['type']})" for column in earlier["schema"]]
        for before, now in zip_longest(
            old, (f"{f.name!r} ({f.type})" for f in schema), fillvalue="no column"
        ):
            if before != now:
                raise SparkpoolError(
                    f"The columns of {self.folder} are pinned: it has {before} where the input now gives "
                    f"{now}. Give the input the columns that it had, or choose a new folder."
                )


def _layout_of(manifest: OutputManifest) -> str:
    if "stream" in manifest:
        return manifest["stream"]["source"]
    return "partitions" if manifest.get("partition_by") else "whole"


class Whole(Destination):
    """Each run replaces all of it."""

    def __init__(
        self, publisher: Publisher[OutputManifest], recipe: Recipe, overwrite: bool, layout: str = "whole"
    ) -> None:
        super().__init__(publisher, recipe, layout)
        self._publisher, self._overwrite = publisher, overwrite

    def is_up_to_date(self) -> bool:
        return self._publisher.is_up_to_date(self.recipe, self._overwrite)

    @contextmanager
    def staging(self) -> Iterator[Location]:
        yield self._publisher.staging

    def publish(self, content: OutputManifest, files: list[FileEntry], staging: Location) -> dict[str, Any]:
        content = content.copy()
        content.pop("input_schema", None)  # no later run has to fit it
        self._publisher.publish(content, files)
        return {}
