"""A folder that holds one result, which each run replaces as a whole."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sparkpool.destinations.destination import StagedOutput
from sparkpool.destinations.folder.base import FolderDestination
from sparkpool.destinations.json_lines_file import write_empty_json_lines
from sparkpool.destinations.parquet_file import write_empty_file
from sparkpool.features.counters import counters_in
from sparkpool.store.formats import OutputManifest, Recipe
from sparkpool.store.location import Location
from sparkpool.store.publish import Publisher


class WholeFolder(FolderDestination):
    layout = "whole"

    def __init__(self, publisher: Publisher[OutputManifest], recipe: Recipe, overwrite: bool) -> None:
        """`publisher` must hold the folder's lock."""
        super().__init__(publisher, recipe, self.layout)
        self.publisher, self._overwrite = publisher, overwrite

    def existing(self) -> OutputManifest | None:
        return self.publisher.existing

    def retained(self) -> OutputManifest | None:
        return None

    def is_up_to_date(self) -> bool:
        return self.publisher.is_up_to_date(self.recipe, self._overwrite)

    def begin(self) -> AbstractContextManager[Location]:
        return nullcontext(self.publisher.staging)

    def commit(self, staged: StagedOutput) -> dict[str, Any]:
        manifest, files = self.manifest_for(staged), list(staged.files)
        manifest.pop("input_schema", None)  # No later run has to fit these columns.
        if not staged.counts["rows"] and self.recipe["settings"].get("output_format") == "jsonl":
            files.append(write_empty_json_lines(staged.folder))
        elif not staged.counts["rows"]:
            files.append(write_empty_file(staged.folder, staged.schema, counters_in(staged.counts)))
        old_files = existing["files"] if (existing := self.existing()) else []
        erasure_record = [file for file in old_files if file["name"] == manifest.get("erased")]
        self.publisher.publish(manifest, files, erasure_record)
        return {}
