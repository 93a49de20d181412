"""The public class of a fitted model: loading, saving and encoding."""

from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.model.model import Model, fingerprint_of
from sparkpool.store.formats import FitRecord, ModelManifest
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import damaged, open_manifest, read_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.texts import as_texts


class Encoder:
    """Turns texts into feature vectors. Get one from `Encoder.load` or `sparkpool.spark.fit`.

    The public members are `load`, `save`, `encode`, `width`, `method` and `fingerprint`.
    """

    def __init__(
        self,
        file: Path,
        manifest: ModelManifest,
        location: Location | None = None,
        scratch: Scratch | None = None,
    ) -> None:
        """`file` is the model's local file, and `location` the folder where it is saved, if any.

        `scratch` is the temporary folder that holds `file`, which lasts as long as this object.
        """
        self.file, self.manifest, self.location, self._scratch = file, manifest, location, scratch
        self.model = Model.map(file)

    @classmethod
    def load(cls, path: PathLike | Location) -> "Encoder":
        """Open a model folder, or a predictor's, at a path or URI. Nothing in it is run as code."""
        folder = Location.of(path)
        manifest = _open_model_or_predictor(folder)
        is_predictor = manifest["kind"] == "predictor"
        if is_predictor and len(manifest["models"]) != 1:
            raise SparkpoolError(
                f"{folder} combines {len(manifest['models'])} models. Give the folder of one of them."
            )
        if not is_predictor and len(manifest["files"]) != 1:
            raise damaged(folder, "its manifest does not list exactly one model file")
        entry = manifest["models"][0] if is_predictor else manifest
        table = folder / (entry["file"] if is_predictor else manifest["files"][0]["name"])
        scratch = None if folder.on_disk else Scratch()
        with storage_errors(f"read {folder}"):
            file = table.local_copy(scratch.path) if scratch else Path(table.path)
            if fingerprint_of(file) != entry["fingerprint"]:
                raise damaged(folder, f"{table.name} does not match its checksum")
        encoder = cls(file, entry, folder, scratch)
        if is_predictor:  # Its manifest has less about the model than a model's own.
            fitted = manifest["training"].get("table", {})
            encoder.manifest = manifest_of(encoder.model, entry["fingerprint"], entry["settings"], fitted)
        return encoder

    def save(self, path: PathLike | Location, *, overwrite: bool = False) -> None:
        """Write a model folder. Another model there is replaced only with `overwrite`."""
        with Publisher[ModelManifest](path, "model") as publisher:
            if not publisher.is_up_to_date({"fingerprint": self.fingerprint}, overwrite):
                self.publish(publisher)

    def publish(self, publisher: Publisher[ModelManifest]) -> ModelManifest:
        """Write the model through a publisher that the caller has opened, and return the saved manifest."""
        name = f"table-{self.fingerprint[:16]}.arrow"
        with storage_errors(f"write to {publisher.folder}"):
            # A hard link would keep the temporary file's group, in place of the one that the folder gives.
            Location.of(self.file).copy_to(publisher.staging / name)
        manifest = publisher.publish(self.manifest, [{"name": name}])
        self.location = publisher.folder
        # Saving over the folder that this model was loaded from may have removed its old file.
        if (saved := (publisher.folder / name).on_disk) and not self.file.exists():
            self.file = saved
        return manifest

    def detached(self) -> "Encoder":
        """The same model, backed by a temporary file that survives the deletion of its folder."""
        if self._scratch:
            return self
        scratch = Scratch()
        Location.of(self.file).link_to(Location.of(scratch.path / self.file.name))
        return Encoder(scratch.path / self.file.name, self.manifest, self.location, scratch)

    def encode(self, texts: Any) -> np.ndarray:
        """Encode a list, a pandas or Polars column, or an Arrow array, as float32 (len(texts), width).

        Each text is a string, a list of words, or None. A text with no known word gives zeros.
        """
        return self.model.pool(as_texts(texts)).features

    @property
    def width(self) -> int:
        """The number of features."""
        return self.model.width

    @property
    def method(self) -> str:
        """The method that was fitted, such as "sif" or "ica+ggd-fv"."""
        return self.manifest["settings"]["method"]

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the model's file, which holds everything that determines a text's features."""
        return self.manifest["fingerprint"]

    def __repr__(self) -> str:
        return f"<Encoder {self.method}, width {self.width}, {self.fingerprint[:12]}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the file's content rather than its path, so that a pipeline works on another machine."""
        return _from_bytes, (self.file.read_bytes(), self.manifest)

    def __deepcopy__(self, _: dict[int, Any]) -> "Encoder":
        return self  # A model is immutable, so copies can share it.


def _open_model_or_predictor(folder: Location) -> Any:
    try:
        is_predictor = read_manifest(folder, with_batches=False)["kind"] == "predictor"
    except SparkpoolError:
        is_predictor = False  # The next call raises again, with a message that asks for a model.
    return open_manifest(folder, "predictor" if is_predictor else "model")


def manifest_of(model: Model, fingerprint: str, settings: FitRecord, fitted: dict[str, Any]) -> ModelManifest:
    return {
        "format_version": 2 if model.row_scales is None else 3,  # Older releases can open the first kind.
        "fingerprint": fingerprint,
        "settings": settings,
        "width": model.width,
        "table_rows": len(model.table),
        "tokenizer": model.tokenizer.stored()[0],
        "fitted": fitted,
    }


def _from_bytes(content: bytes, manifest: ModelManifest) -> Encoder:
    scratch = Scratch()
    (scratch.path / "table.arrow").write_bytes(content)
    return Encoder(scratch.path / "table.arrow", manifest, scratch=scratch)
