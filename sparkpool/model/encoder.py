"""A fitted model as users hold it."""

from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.model.model import Model, fingerprint_of
from sparkpool.store.formats import ModelManifest
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import damaged, open_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.texts import as_texts


class Encoder:
    """Turns texts into feature vectors. Get one from `Encoder.load` or `sparkpool.spark.fit`.

    Public: `load`, `save`, `encode`, `width`, `method` and `fingerprint`.
    """

    def __init__(
        self,
        file: Path,
        manifest: ModelManifest,
        location: Location | None = None,
        scratch: Scratch | None = None,
    ) -> None:
        self.file, self.manifest, self.location, self._scratch = file, manifest, location, scratch
        self.model = Model.map(file)

    @classmethod
    def load(cls, path: PathLike | Location) -> "Encoder":
        """Open a model folder, at a path or URI. Nothing in it is run as code."""
        folder = Location.of(path)
        manifest: ModelManifest = open_manifest(folder, "model")
        if len(manifest["files"]) != 1:
            raise damaged(folder, "its manifest does not list one table")
        table = folder / manifest["files"][0]["name"]
        scratch = None if folder.on_disk else Scratch()
        with storage_errors(f"read {folder}"):
            file = table.local_copy(scratch.path) if scratch else Path(table.path)
            if fingerprint_of(file) != manifest["fingerprint"]:
                raise damaged(folder, f"{table.name} does not match its checksum")
        return cls(file, manifest, folder, scratch)

    def save(self, path: PathLike | Location, *, overwrite: bool = False) -> None:
        """Write a model folder. Another model there is replaced only with `overwrite`."""
        with Publisher[ModelManifest](path, "model") as publisher:
            if not publisher.is_up_to_date({"fingerprint": self.fingerprint}, overwrite):
                self.publish(publisher)

    def publish(self, publisher: Publisher[ModelManifest]) -> ModelManifest:
        name = f"table-{self.fingerprint[:16]}.arrow"
        with storage_errors(f"write to {publisher.folder}"):
            if self._scratch and self.location is None:  # newly fitted
                Location.of(self.file).link_to(publisher.staging / name)
            else:
                Location.of(self.file).copy_to(publisher.staging / name)
        manifest = publisher.publish(self.manifest, [{"name": name}])
        self.location = publisher.folder
        if (saved := (publisher.folder / name).on_disk) and not self.file.exists():  # over itself
            self.file = saved
        return manifest

    def detached(self) -> "Encoder":
        """This model, in a file that outlives the folder that it was loaded from."""
        if self._scratch:
            return self
        scratch = Scratch()
        Location.of(self.file).link_to(Location.of(scratch.path / self.file.name))
        return Encoder(scratch.path / self.file.name, self.manifest, self.location, scratch)

    def encode(self, texts: Any) -> np.ndarray:
        """float32 (len(texts), width), from a list, a pandas or Polars column, or an Arrow array.

        A text is a string, a list of words, or None. One with no known word gives zeros.
        """
        return self.model.pool(as_texts(texts)).features

    @property
    def width(self) -> int:
        return self.model.width

    @property
    def method(self) -> str:
        return self.manifest["settings"]["method"]

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the table file, which holds all that decides a text's features."""
        return self.manifest["fingerprint"]

    def word_rows(self) -> tuple[list[str], np.ndarray]:
        """The known spellings, in the source's order, and their rows in `model.table`."""
        return self.model.tokenizer.vocabulary()

    def __repr__(self) -> str:
        return f"<Encoder {self.method}, width {self.width}, {self.fingerprint[:12]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that a pickled pipeline works on another machine."""
        return _from_bytes, (self.file.read_bytes(), self.manifest)

    def __deepcopy__(self, _: dict[int, Any]) -> "Encoder":
        return self  # a model never changes


def _from_bytes(content: bytes, manifest: ModelManifest) -> Encoder:
    scratch = Scratch()
    (scratch.path / "table.arrow").write_bytes(content)
    return Encoder(scratch.path / "table.arrow", manifest, scratch=scratch)
