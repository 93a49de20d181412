"""What the three layouts of a folder share: the manifest, pinned settings and columns, and erasures."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from sparkpool.columns import SOURCE_ROW
from sparkpool.destinations.destination import Destination, Exclusion, Redaction, StagedOutput
from sparkpool.destinations.folder.erased import Erased
from sparkpool.destinations.folder.keeping_out import ErasedValues, erased_names, redact_in_task, share_record
from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.sources.class_names import merge_class_names
from sparkpool.sources.files import CorpusFile
from sparkpool.store.formats import OutputManifest, Recipe, with_version
from sparkpool.store.publish import Publisher
from sparkpool.store.recipes import changed_keys
from sparkpool.store.table_record import schema_as_text, schema_from

_LAYOUTS = {
    "whole": "one result of `sparkpool encode` or `predict` that is not partitioned",
    "partitions": "partitions from --partition-by",
    "files": "the batches of `sparkpool stream`",
    "dataframe": "the batches of write_stream",
}


class FolderDestination(Destination):
    """`recipe` holds the inputs and settings that decide the result. The manifest records it."""

    def __init__(self, publisher: Publisher[OutputManifest], recipe: Recipe, layout: str) -> None:
        self.folder, self.recipe = publisher.folder, recipe
        existing = publisher.existing
        if existing and (found := _layout_of(existing)) != layout:
            advice = "Choose"
            if found == "partitions":
                advice = f"Pass --partition-by {existing['partition_by']}, or choose"
            raise SparkpoolError(
                f"{self.folder} holds {_LAYOUTS[found]}. This job writes {_LAYOUTS[layout]}, and never "
                f"replaces or joins another layout, even with --overwrite. {advice} a new folder."
            )

    @abstractmethod
    def existing(self) -> OutputManifest | None:
        """The manifest of what the folder holds now."""

    def retained(self) -> OutputManifest | None:
        """The existing manifest, if its rows will stay beside the new ones."""
        return self.existing()

    def _pinning_manifest(self) -> OutputManifest | None:
        """The first rows in a folder pin its columns, even if they have been removed since."""
        manifest = self.retained()
        if manifest and (
            manifest["counts"]["rows"] or "erased" in manifest or "withdrawn" in manifest.get("stream", ())
        ):
            return manifest
        return None

    def check_same_recipe(self, ignored_settings: tuple[str, ...] = ()) -> None:
        """Refuse to add rows that are made differently from those in the folder.

        A setting counts only if both jobs have it: a DataFrame has no delimiter or encoding, for example.
        """
        if not (retained := self.retained()):
            return
        before, now = retained["settings"], self.recipe["settings"]
        compared = {name: now[name] for name in now if name in before and name not in ignored_settings}
        kept, keep = before["keep"], now["keep"]
        if self.adds_columns and kept is not None and keep is not None and set(kept) <= set(keep):
            del compared["keep"]
        recipe = {key: value for key, value in self.recipe.items() if key != "inputs"}
        if _holds_to_found_threshold(retained, recipe):
            del recipe["filter"]
        if changed := changed_keys(retained, recipe | {"settings": compared}):
            raise SparkpoolError(
                f"The rows in {self.folder} were made with other {' and '.join(changed)}, and all must stay "
                f"alike, even with --overwrite. Go on with what `sparkpool inspect {self.folder}` shows, "
                "or encode everything again into a new folder."
            )

    def pinned_columns(self) -> pa.Schema | None:
        manifest = self._pinning_manifest()
        return schema_from(manifest["input_schema"]) if manifest and "input_schema" in manifest else None

    def check_schema(self, schema: pa.Schema) -> None:
        Erased.of(self.folder, self.existing()).check_columns(schema.names, self.folder)
        if not (manifest := self._pinning_manifest()):
            return
        added = _new_fields(manifest, schema) if self.adds_columns else []
        pinned = [f"{column['name']!r} ({column['type']})" for column in manifest["schema"]]
        given = [f"{field.name!r} ({field.type})" for field in schema if field not in added]
        for before, now in zip_longest(pinned, given, fillvalue="no column"):
            if before != now:
                raise SparkpoolError(
                    f"The columns of {self.folder} are pinned: it has {before} where the input now gives "
                    f"{now}. Give the input the columns that it had, let a new one join with --add-columns, "
                    "or choose a new folder."
                )

    def exclusions(self, engine: Engine, partition_column: str | None) -> list[Exclusion]:
        if not (existing := self.existing()) or not (rules := Erased.of(self.folder, existing).rules):
            return []
        if SOURCE_ROW in existing["key_columns"] and any(SOURCE_ROW in columns for columns in rules):
            log.warning(
                "An earlier release erased rows of %s by their position, so whichever rows stand there now "
                "are left out. Remove the erased rows from the input, and encode it into a new folder.",
                self.folder,
            )
        record = share_record(self.folder / existing["erased"], engine)
        return [ErasedValues(columns, existing["erased"], record) for columns in rules]

    def redaction(self, engine: Engine) -> Redaction | None:
        if not (existing := self.existing()) or not Erased.of(self.folder, existing).rules:
            return None
        return partial(redact_in_task, share_record(self.folder / existing["erased"], engine))

    def without_erased(self, files: Sequence[CorpusFile]) -> list[CorpusFile]:
        """Leave out the files whose paths hold an erased value, and take those paths out of the recipe."""
        names = erased_names(Erased.of(self.folder, self.existing()), (file.name for file in files))
        paths = {str(file.stored.location) for file in files if file.name in names}
        stamps = self.recipe["inputs"]
        stamps[:] = [stamp for stamp in stamps if stamp.get("path") not in paths]
        return [file for file in files if file.name not in names]

    def has_erasures(self) -> bool:
        return "erased" in (self.existing() or ())

    def manifest_for(self, staged: StagedOutput) -> OutputManifest:
        """A manifest that counts only the staged rows, and carries over what the folder must remember."""
        manifest: Any = {
            **self.recipe,
            **staged.metadata,
            "schema": [{"name": field.name, "type": str(field.type)} for field in staged.schema],
            "counts": staged.counts,
        }
        if (existing := self.existing()) and "erased" in existing:
            manifest["erased"] = existing["erased"]
        if pinning := self._pinning_manifest():
            new_fields = _new_fields(pinning, staged.schema)
            added_before = schema_from(pinning["added_schema"]) if "added_schema" in pinning else ()
            if added := [*added_before, *new_fields]:
                manifest["added_schema"] = schema_as_text(pa.schema(added))
            if names := merge_class_names(each.get("class_names", {}) for each in (pinning, manifest)):
                manifest["class_names"] = names
            # A job that reads a DataFrame must not make the folder forget how its files are read.
            manifest["settings"] = pinning["settings"] | manifest["settings"]
            if "input_schema" in pinning and not new_fields:
                manifest.setdefault("input_schema", pinning["input_schema"])
        return with_version(manifest)


def _holds_to_found_threshold(manifest: Any, recipe: Recipe) -> bool:
    """Whether a filter is given, as --min-score, the threshold that the folder's only run found."""
    if "filter" not in recipe or len(manifest.get("runs", ())) != 1:
        return False
    return recipe["filter"] == manifest["filter"] | manifest["findings"] | {"keep_share": None}


def _new_fields(manifest: OutputManifest, schema: pa.Schema) -> list[pa.Field]:
    names = {column["name"] for column in manifest["schema"]}
    return [field for field in schema if field.name not in names]


def _layout_of(manifest: OutputManifest) -> str:
    if "stream" in manifest:
        return manifest["stream"]["source"]
    return "partitions" if manifest.get("partition_by") else "whole"
