"""A trained predictor: its folder, and raw text to answers."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
from safetensors.numpy import load_file, save_file

from sparkpool.columns import loose_name
from sparkpool.engine.interface import Engine, InlineEngine
from sparkpool.errors import SparkpoolError
from sparkpool.learning.confidence import Calibration
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.targets import TARGETS, Classes, Target
from sparkpool.learning.explanation import explain_answers
from sparkpool.learning.familiarity import Familiarity
from sparkpool.learning.learners.learner import Fitted
from sparkpool.learning.learners.registry import describe, restore
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.overlap import TrainingTexts
from sparkpool.learning.scoring import PREDICTION, Answering, Predicting, SharedLearner, TextScorer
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

    Public: `load`, `save`, `predict`, `answers`, `explain`, `scores`, `classes` and `topics`.
    It can be pickled.
    """

    def __init__(
        self, location: Location, manifest: PredictorManifest, scratch: Scratch | None = None
    ) -> None:
        """`scratch` is the temporary folder of a predictor that is not saved. It is kept alive by this."""
        self.location, self.manifest, self._home = location, manifest, scratch
        self._checked: dict[str, Path] = {}
        try:
            own = dict(manifest["target"])
            self.target: Target = TARGETS[own.pop("kind")](**own)
            self.fingerprint: str = manifest["fingerprint"]
            self.models: list[ModelCopy] = manifest["models"]
            self.label: str | list[str] = manifest["label"]
            self.text: list[str] = manifest.get("text", ["text"])  # the text columns of training
            self.unit_length: bool = manifest["unit_length"]
            self.input_options = replace(InputOptions.restore(manifest.get("reading", {})), weight=None)
            stored = manifest.get("calibration")
            self.calibration = Calibration(**stored) if stored else None
            self._described, self._arrays = manifest["fitted"], manifest["arrays"]
        except (KeyError, TypeError) as error:
            raise damaged(location, f"its manifest is incomplete ({error})") from error

    @classmethod
    def load(cls, path: PathLike | Location) -> "Predictor":
        """Open a predictor folder, at a path or URI. Nothing in it is run as code."""
        predictor = cls.open(path)
        predictor._warm_up()
        return predictor

    def _warm_up(self) -> None:
        """Open every file, so that the folder may then be replaced, and load the kernels' machine code."""
        options, texts = self.input_options, ["Warm up the café.", "A long text takes other kernels. " * 200]
        numbers = dict.fromkeys(options.given_columns, (0.0, 0.0))
        self.predict(texts, texts if options.pairing else None, columns=numbers)
        self.unfamiliar(texts)

    @classmethod
    def open(cls, path: PathLike | Location) -> "Predictor":
        """As `load`, but each file is read only when it is needed."""
        folder = Location.of(path)
        return cls(folder, open_manifest(folder, "predictor"))

    @classmethod
    def of(
        cls,
        fitted: Fitted,
        parts: dict[str, Familiarity | TrainingTexts | None],
        encoders: Sequence[Encoder],
        content: dict[str, Any],
        about: dict[str, Any],
    ) -> "Predictor":
        """An unsaved predictor. All three dicts go into its manifest, but `about` decides no answer."""
        arrays: dict[str, np.ndarray] = {}
        described, scratch = describe(fitted, arrays), Scratch()
        content = content | {name: describe(part, arrays, name) for name, part in parts.items()}

        def keep(file: Path, fingerprint: str, name: str) -> dict[str, Any]:
            name = name.format(fingerprint[:16])
            Location.of(file).link_to(Location.of(scratch.path / name))
            return {"file": name, "fingerprint": fingerprint}

        with storage_errors(f"build the predictor in {scratch.path.parent} (TMPDIR)"):
            save_file(arrays, file := scratch.path / "arrays")
            own = keep(file, fingerprint_of(file), "learner-{}.safetensors")
            models = [
                keep(each.file, each.fingerprint, "table-{}.arrow") | {"settings": each.manifest["settings"]}
                for each in encoders
            ]
        content = content | {"models": models, "fitted": described, "arrays": own}
        fingerprint = hashlib.sha256(repr(content).encode()).hexdigest()
        manifest: Any = {"fingerprint": fingerprint, **content, **about, "inputs": []}
        predictor = cls(Location.of(scratch.path), manifest, scratch)
        predictor._checked = {entry["file"]: scratch.path / entry["file"] for entry in (own, *models)}
        return predictor

    def save(self, path: PathLike | Location, *, overwrite: bool = False) -> None:
        """Write a predictor folder. Another predictor there is replaced only with `overwrite`."""
        with Publisher[PredictorManifest](path, "predictor") as publisher:
            if not publisher.is_up_to_date({"fingerprint": self.fingerprint}, overwrite):
                self.publish(publisher, {})

    def publish(self, publisher: Publisher[PredictorManifest], recipe: Recipe) -> PredictorManifest:
        with storage_errors(f"write to {publisher.folder}"):
            for name, file in (files := self._files()).items():
                Location.of(file).copy_to(publisher.staging / name)
        return publisher.publish(cast(Any, self.manifest) | recipe, [{"name": name} for name in files])

    def predict(self, texts: Any, pair_texts: Any = None, *, columns: Any = None) -> np.ndarray:
        """For each text a label, of the type it had in training, or a number. Texts are as for `Encoder`.

        A predictor of pairs needs `pair_texts`. A blend needs the user's `columns`, as a dict or a DataFrame.
        """
        scores = self.scores(texts, pair_texts, columns=columns)
        if self._single_labels is not None:
            return self._single_labels[scores.argmax(axis=1)]
        return self.answering()(scores)[PREDICTION].to_numpy(zero_copy_only=False, writable=True)

    @cached_property
    def _single_labels(self) -> np.ndarray | None:
        """The labels, if a text gets exactly one. For a few texts, NumPy picks them far sooner than Arrow."""
        labels = self.target.labels
        return None if labels is None or self.target.multilabel else labels.to_numpy(zero_copy_only=False)

    def answers(
        self, texts: Any, pair_texts: Any = None, *, columns: Any = None, top: int | None = None
    ) -> Any:
        """A pandas DataFrame with the columns of `sparkpool predict`, such as `confidence`."""
        texts = as_texts(texts)
        scores = self.scores(texts, pair_texts, columns=columns)
        return pa.table(self.answering(top)(scores, self.unfamiliar(texts))).to_pandas()

    def explain(self, texts: Any, pair_texts: Any = None, *, columns: Any = None) -> list[list[Any]]:
        """For each text, the words that did most for and against its answer, as `predict --explain` gives.

        Each is a dict of the `word` and its `share`: how much the answer's score falls without that word.
        With several labels a text, there is such a list for each label that is predicted.
        """
        inputs, labels = self._inputs(texts, pair_texts, columns), self.target.labels
        predictions = self.answering()(self._scorer(*inputs)[0])[PREDICTION]
        return explain_answers(self._scorer, inputs, predictions, labels).to_pylist()

    def unfamiliar(self, texts: Any) -> np.ndarray | None:
        """Which texts are unlike the training texts, or None if this predictor cannot tell."""
        _, familiarity = self._opened
        return familiarity.unfamiliar(as_texts(texts)) if familiarity else None

    def answering(self, top: int | None = None) -> Answering:
        if top is not None and (top < 1 or not self.classes):
            raise SparkpoolError("--top needs a classifier, and a number of labels from 1 up. Leave it out.")
        return Answering(self.target.labels, self.calibration, top, self.made_without_labels)

    def scores(self, texts: Any, pair_texts: Any = None, *, columns: Any = None) -> np.ndarray:
        """float64 (len(texts), len(classes)); one column for a regression."""
        return self._scorer(*self._inputs(texts, pair_texts, columns))[0]

    def _inputs(self, texts: Any, pair_texts: Any, columns: Any) -> list[pa.Array]:
        self.check_pairs(pair_texts is not None, "pair_texts")
        inputs = [as_texts(each) for each in ([texts] if pair_texts is None else [texts, pair_texts])]
        inputs += self._given(columns if columns is not None else {})
        if len(lengths := {len(each) for each in inputs}) > 1:
            raise SparkpoolError(f"The texts and columns must have one length, and have {sorted(lengths)}.")
        return inputs

    def read_labels_with(self, exact_labels: bool, label_separator: str | None) -> None:
        """Change how an evaluation reads labels. An option that is not given stays as it was in training."""
        own = self.input_options
        exact, separator = exact_labels or own.exact_labels, label_separator or own.label_separator
        self.input_options = replace(own, exact_labels=exact, label_separator=separator)
        if exact and isinstance(self.target, Classes):
            self.target = replace(self.target, exact=True)

    def text_columns(self, has_columns: Callable[[list[str]], bool]) -> list[str]:
        """What to read if the user names no text column: those of training or, failing that, `text`.

        A file of plain lines has only `text`. But `text` alone never stands in for columns that included it.
        """
        if "text" in map(loose_name, self.text) or has_columns(self.text):
            return self.text
        return ["text"] if has_columns(["text"]) else self.text

    def training_texts(self) -> TrainingTexts | None:
        described = self.manifest.get("training_texts")
        return restore(described, load_file(self._file(self._arrays))) if described else None

    def check_pairs(self, has_second: bool, argument: str) -> None:
        if has_second and not self.input_options.pairing:
            raise SparkpoolError(f"{self.location} was trained on single texts. Leave out {argument}.")
        if self.input_options.pairing and not has_second:
            raise SparkpoolError(
                f"{self.location} was trained on pairs. Give the second texts with {argument}."
            )

    def _given(self, columns: Mapping[str, Any]) -> list[pa.Array]:
        if not (names := self.input_options.given_columns):
            return []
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

    @property
    def topics(self) -> list[dict[str, Any]]:
        """If `sparkpool topics` made it, each class's `name`, `rows` and telling `words`; otherwise none."""
        return self.manifest["training"].get("topics", [])

    @property
    def made_without_labels(self) -> bool:
        """Whether it is a classifier with too few given labels to calibrate. Format 1 has no such key."""
        return isinstance(self.target, Classes) and "calibration" in self.manifest and not self.calibration

    @property
    def reads_text(self) -> bool:
        """Whether it takes terms from the text itself, so that a folder of features is not enough."""
        return self._described["kind"] == TextLinear.kind

    @cached_property
    def encoders(self) -> list[Encoder]:
        return [
            Encoder(self._file(model), cast(ModelManifest, model), self.location) for model in self.models
        ]

    @cached_property
    def _opened(self) -> tuple[Fitted, Familiarity | None]:
        return self.learner(InlineEngine()).open()

    @cached_property
    def _scorer(self) -> TextScorer:
        models = [encoder.model for encoder in self.encoders]
        return TextScorer(self._opened[0], models, self.unit_length, self.input_options)

    def learner(self, engine: Engine) -> SharedLearner:
        arrays = engine.share(self._file(self._arrays))
        return SharedLearner(self._described, self.manifest.get("familiarity"), arrays)

    def computation(
        self, engine: Engine, join: TextJoin, top: int | None = None, explain: bool = False
    ) -> Predicting:
        tables = [engine.share(encoder.file) for encoder in self.encoders]
        return Predicting(
            self.learner(engine),
            tables,
            self.unit_length,
            self.answering(top),
            join,
            self.input_options,
            explain,
        )

    @cached_property
    def _scratch(self) -> Scratch:
        return Scratch()

    def _files(self) -> dict[str, Path]:
        return {entry["file"]: self._file(entry) for entry in (self._arrays, *self.models)}

    def _file(self, entry: CheckedFile) -> Path:
        """The path of a stored file on the local disk. Its checksum is verified on first use."""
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

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, so that it works on another machine."""
        with storage_errors(f"read {self.location}"):
            files = {name: file.read_bytes() for name, file in self._files().items()}
        return _unpickled, (files, self.manifest)


def _unpickled(files: dict[str, bytes], manifest: PredictorManifest) -> Predictor:
    scratch = Scratch()
    for name, content in files.items():
        (scratch.path / Path(name).name).write_bytes(content)
    return Predictor(Location.of(scratch.path), manifest, scratch)
