"""A trained predictor: its folder, and raw text to answers."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file, save_file

from sparkpool.columns import N_KNOWN, N_TOKENS
from sparkpool.encoding.encoder import Encoder, Scratch
from sparkpool.encoding.model import Model, fingerprint_of, mapped_model
from sparkpool.encoding.texts import as_texts
from sparkpool.learning.learner import Fitted
from sparkpool.learning.registry import describe, restore
from sparkpool.learning.rows import Rows, unit_rows
from sparkpool.learning.targets import TARGETS, Classes, Target
from sparkpool.learning.training import Trained
from sparkpool.runner import LocalRunner, Runner, SharedFile
from sparkpool.store.features import as_list_array
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import Manifest, check_files, damaged, read_manifest
from sparkpool.store.publish import Publisher

_BLOCK_ROWS = 1024  # their features stay in the cache between pooling and scoring


@lru_cache(maxsize=2)
def _arrays_in(file: Path) -> dict[str, np.ndarray]:
    return load_file(file)


@dataclass(frozen=True)
class SharedLearner:
    """A fitted learner as a task holds it: JSON, and the name of a file of arrays."""

    described: Any
    arrays: SharedFile

    def open(self) -> Fitted:
        return restore(self.described, _arrays_in(self.arrays.path()))


@dataclass(frozen=True)
class TextScorer:
    """Texts to answers; small enough to send to a task."""

    learner: SharedLearner
    tables: list[SharedFile]
    target: Target
    unit_length: bool

    def scores(self, texts: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The scores, and the first model's counts of all and of known tokens."""
        fitted, models = self.learner.open(), [mapped_model(table.path()) for table in self.tables]
        starts = range(0, max(len(texts), 1), _BLOCK_ROWS)
        blocks = [self._score_block(fitted, models, texts.slice(start, _BLOCK_ROWS)) for start in starts]
        scores, n_tokens, n_known = map(np.concatenate, zip(*blocks, strict=True))
        return scores, n_tokens, n_known

    def _score_block(self, fitted: Fitted, models: list[Model], texts: pa.Array) -> tuple[np.ndarray, ...]:
        pooled = [model.pool(texts) for model in models]
        features = [unit_rows(each.features) if self.unit_length else each.features for each in pooled]
        rows = Rows(features[0] if len(features) == 1 else np.hstack(features), {})
        return fitted.scores(rows), pooled[0].n_tokens, pooled[0].n_known

    def fields(self) -> list[pa.Field]:
        return [*self.target.fields(), *(pa.field(name, pa.int32(), False) for name in (N_TOKENS, N_KNOWN))]

    def columns(self, texts: pa.Array) -> list[pa.Array]:
        """The values of `fields` for `texts`, which come from `as_texts`."""
        scores, n_tokens, n_known = self.scores(texts)
        by_class = [as_list_array(scores.astype(np.float32))] if isinstance(self.target, Classes) else []
        return [self.target.answers(scores), *by_class, pa.array(n_tokens), pa.array(n_known)]


class Predictor:
    """Turns texts into labels, or numbers. Get one from `Predictor.load`.

    Public: `load`, `predict`, `scores` and `classes`.
    """

    def __init__(self, location: Location, manifest: Manifest) -> None:
        self.location, self.manifest = location, manifest
        self._checked: dict[str, Path] = {}
        try:
            own = dict(manifest["target"])
            self.target: Target = TARGETS[own.pop("kind")](**own)
            self.fingerprint: str = manifest["fingerprint"]
            self.models: list[Manifest] = manifest["models"]
            self.label: str = manifest["label"]
            self.unit_length: bool = manifest["unit_length"]
            self._described, self._arrays = manifest["fitted"], manifest["arrays"]
        except (KeyError, TypeError) as error:
            raise damaged(location, f"its manifest is incomplete ({error})") from error

    @classmethod
    def load(cls, path: PathLike | Location) -> "Predictor":
        """Open a predictor folder, at a path or URI. Nothing in it is run as code."""
        predictor = cls.open(path)
        predictor.scores([])  # reads every file now, so that the folder may then be replaced
        return predictor

    @classmethod
    def open(cls, path: PathLike | Location) -> "Predictor":
        """As `load`, but each file is read only when it is needed."""
        folder = Location.of(path)
        manifest = read_manifest(folder, "predictor")
        check_files(folder, manifest)
        return cls(folder, manifest)

    def predict(self, texts: Any) -> np.ndarray:
        """A label, of the type it had in training, or a number for each text. Texts are as for `Encoder.encode`."""
        return self.target.answers(self.scores(texts)).to_numpy(zero_copy_only=False, writable=True)

    def scores(self, texts: Any) -> np.ndarray:
        """float64 (len(texts), len(classes)); one column for a regression."""
        return self._local.scores(as_texts(texts))[0]

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the scores; none for a regression."""
        return self.target.labels.to_pylist() if isinstance(self.target, Classes) else []

    @cached_property
    def _local(self) -> TextScorer:
        return self.scorer(LocalRunner())

    def learner(self, runner: Runner) -> SharedLearner:
        return SharedLearner(self._described, runner.share(self._file(self._arrays)))

    def scorer(self, runner: Runner) -> TextScorer:
        tables = [runner.share(self._file(model)) for model in self.models]
        return TextScorer(self.learner(runner), tables, self.target, self.unit_length)

    def common_words(self, count: int) -> list[str]:
        """A spelling for each of the first model's first `count` rows, which are its commonest words."""
        words, rows = mapped_model(self._file(self.models[0])).tokenizer.vocabulary()
        _, firsts = np.unique(rows, return_index=True)
        return [words[first] for first in firsts[:count]]

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def _file(self, entry: Manifest) -> Path:
        """A file on the local disk, once its checksum is found right."""
        if entry["file"] not in self._checked:
            stored = self.location / entry["file"]
            with storage_errors(f"read {self.location}"):
                file = Path(stored.path) if stored.is_local else stored.local_copy(self._scratch.path)
                if fingerprint_of(file) != entry["fingerprint"]:
                    raise damaged(self.location, f"{stored.name} does not match its checksum")
            self._checked[entry["file"]] = file
        return self._checked[entry["file"]]

    def __repr__(self) -> str:
        return f"<Predictor of {self.label!r}, {self.fingerprint[:12]}>"


def publish_predictor(
    publisher: Publisher,
    trained: Trained,
    encoders: Sequence[Encoder],
    label: str,
    unit_length: bool,
    recipe: Manifest,
) -> Manifest:
    """Write the learner's arrays, a copy of each model's table and the JSON that joins them."""
    arrays: dict[str, np.ndarray] = {}
    described = describe(trained.fitted, arrays)
    scratch = Scratch()
    with storage_errors(f"write to {publisher.folder}"):

        def stage(file: Path, fingerprint: str, name: str) -> Manifest:
            name = name.format(fingerprint[:16])
            Location.of(file).copy_to(publisher.staging / name)
            return {"file": name, "fingerprint": fingerprint}

        save_file(arrays, file := scratch.path / "arrays")
        own = stage(file, fingerprint_of(file), "learner-{}.safetensors")
        models = [
            {
                **stage(each.file, each.fingerprint, "table-{}.arrow"),
                "method": each.method,
                "width": each.width,
            }
            for each in encoders
        ]
    deciding = {
        "unit_length": unit_length,
        "target": {"kind": trained.target.kind, **asdict(trained.target)},
        "models": models,
        "fitted": described,
        "arrays": own,
    }
    fingerprint = hashlib.sha256(repr(deciding).encode()).hexdigest()
    manifest = {"fingerprint": fingerprint, "label": label, **deciding, "training": trained.facts, **recipe}
    return publisher.publish(manifest, [{"name": entry["file"]} for entry in (own, *models)])
