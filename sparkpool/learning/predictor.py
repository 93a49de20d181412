"""A trained predictor: its folder, and raw text to answers."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from safetensors.numpy import save_file

from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.learning.registry import describe
from sparkpool.learning.row_inputs import RowInputs
from sparkpool.learning.scoring import Predicting, SharedLearner, TextScorer, answers_of
from sparkpool.learning.targets import TARGETS, Classes, Target
from sparkpool.learning.training import Trained
from sparkpool.model.encoder import Encoder
from sparkpool.model.model import fingerprint_of
from sparkpool.store.formats import CheckedFile, ModelCopy, ModelManifest, PredictorManifest, Recipe
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import damaged, open_manifest
from sparkpool.store.publish import Publisher
from sparkpool.store.scratch import Scratch
from sparkpool.tokens.texts import TextJoin, as_texts


class Predictor:
    """Turns texts into labels, or numbers. Get one from `Predictor.load`.

    Public: `load`, `predict`, `scores` and `classes`.
    """

    def __init__(self, location: Location, manifest: PredictorManifest) -> None:
        self.location, self.manifest = location, manifest
        self._checked: dict[str, Path] = {}
        try:
            own = dict(manifest["target"])
            self.target: Target = TARGETS[own.pop("kind")](**own)
            self.fingerprint: str = manifest["fingerprint"]
            self.models: list[ModelCopy] = manifest["models"]
            self.label: str = manifest["label"]
            self.unit_length: bool = manifest["unit_length"]
            self.row_inputs = RowInputs.restore(manifest.get("reading", {}))
            self._described, self._arrays = manifest["fitted"], manifest["arrays"]
        except (KeyError, TypeError) as error:
            raise damaged(location, f"its manifest is incomplete ({error})") from error

    @classmethod
    def load(cls, path: PathLike | Location) -> "Predictor":
        """Open a predictor folder, at a path or URI. Nothing in it is run as code."""
        predictor = cls.open(path)
        predictor._scorer  # noqa: B018  (opens every file now, so that the folder may then be replaced)
        return predictor

    @classmethod
    def open(cls, path: PathLike | Location) -> "Predictor":
        """As `load`, but each file is read only when it is needed."""
        folder = Location.of(path)
        return cls(folder, open_manifest(folder, "predictor"))

    def predict(self, texts: Any, pair_texts: Any = None, *, columns: Any = None) -> np.ndarray:
        """For each text a label, of the type it had in training, or a number. Texts are as for `Encoder`.

        A predictor of pairs needs `pair_texts`. A blend needs the user's `columns`, as a dict or a DataFrame.
        """
        answers = answers_of(self.scores(texts, pair_texts, columns=columns), self.target.labels)
        return answers.to_numpy(zero_copy_only=False, writable=True)

    def scores(self, texts: Any, pair_texts: Any = None, *, columns: Any = None) -> np.ndarray:
        """float64 (len(texts), len(classes)); one column for a regression."""
        self.check_pairs(pair_texts is not None, "pair_texts")
        inputs = [as_texts(each) for each in ([texts] if pair_texts is None else [texts, pair_texts])]
        inputs += self._given(columns if columns is not None else {})
        if len(lengths := {len(each) for each in inputs}) > 1:
            raise SparkpoolError(f"The texts and columns must have one length, and have {sorted(lengths)}.")
        return self._scorer(*inputs)[0]

    def match_labels_exactly(self) -> None:
        self.row_inputs = replace(self.row_inputs, exact_labels=True)
        if isinstance(self.target, Classes):
            self.target = replace(self.target, exact=True)

    def check_pairs(self, has_second: bool, argument: str) -> None:
        if has_second and not self.row_inputs.pairing:
            raise SparkpoolError(f"{self.location} was trained on single texts. Leave out {argument}.")
        if self.row_inputs.pairing and not has_second:
            raise SparkpoolError(
                f"{self.location} was trained on pairs. Give the second texts with {argument}."
            )

    def _given(self, columns: Mapping[str, Any]) -> list[pa.Array]:
        names = self.row_inputs.given_columns
        try:
            table = pa.table({name: columns[name] for name in names})
        except (KeyError, TypeError, pa.ArrowException) as error:
            raise SparkpoolError(
                f"{self.location} blends in the numbers {names}. Pass them as columns=: {error}"
            ) from error
        return [column.combine_chunks() for column in table.columns]

    @property
    def classes(self) -> list[Any]:
        """The labels, in the order of the scores; none for a regression."""
        return [] if self.target.labels is None else self.target.labels.to_pylist()

    @cached_property
    def encoders(self) -> list[Encoder]:
        return [
            Encoder(self._file(model), cast(ModelManifest, model), self.location) for model in self.models
        ]

    @cached_property
    def _scorer(self) -> TextScorer:
        models = [encoder.model for encoder in self.encoders]
        return TextScorer(self.learner(InlineEngine()).open(), models, self.unit_length, self.row_inputs)

    def learner(self, engine: Engine) -> SharedLearner:
        return SharedLearner(self._described, engine.share(self._file(self._arrays)))

    def computation(self, engine: Engine, join: TextJoin) -> Predicting:
        tables = [engine.share(encoder.file) for encoder in self.encoders]
        return Predicting(
            self.learner(engine), tables, self.unit_length, self.target.labels, join, self.row_inputs
        )

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def _file(self, entry: CheckedFile) -> Path:
        """A file on the local disk, once its checksum is found right."""
        if entry["file"] not in self._checked:
            stored = self.location / entry["file"]
            with storage_errors(f"read {self.location}"):
                file = stored.on_disk or stored.local_copy(self._scratch.path)
                if fingerprint_of(file) != entry["fingerprint"]:
                    raise damaged(self.location, f"{stored.name} does not match its checksum")
            self._checked[entry["file"]] = file
        return self._checked[entry["file"]]

    def __repr__(self) -> str:
        return f"<Predictor of {self.label!r}, {self.fingerprint[:12]}>"


def publish_predictor(
    publisher: Publisher[PredictorManifest],
    trained: Trained,
    encoders: Sequence[Encoder],
    label: str,
    unit_length: bool,
    recipe: Recipe,
) -> PredictorManifest:
    """Write the learner's arrays, a copy of each model's table and the JSON that joins them."""
    arrays: dict[str, np.ndarray] = {}
    described = describe(trained.fitted, arrays)
    scratch = Scratch()
    with storage_errors(f"write to {publisher.folder}"):

        def stage(file: Path, fingerprint: str, name: str) -> dict[str, Any]:
            name = name.format(fingerprint[:16])
            Location.of(file).copy_to(publisher.staging / name)
            return {"file": name, "fingerprint": fingerprint}

        save_file(arrays, file := scratch.path / "arrays")
        own = stage(file, fingerprint_of(file), "learner-{}.safetensors")
        models = [
            stage(each.file, each.fingerprint, "table-{}.arrow") | {"settings": each.manifest["settings"]}
            for each in encoders
        ]
    deciding = {
        "unit_length": unit_length,
        "reading": asdict(trained.row_inputs),
        "target": {"kind": trained.target.kind, **asdict(trained.target)},
        "models": models,
        "fitted": described,
        "arrays": own,
    }
    fingerprint = hashlib.sha256(repr(deciding).encode()).hexdigest()
    manifest: Any = {
        "fingerprint": fingerprint,
        "label": label,
        **deciding,
        "training": trained.facts,
        **recipe,
    }
    return publisher.publish(manifest, [{"name": entry["file"]} for entry in (own, *models)])
