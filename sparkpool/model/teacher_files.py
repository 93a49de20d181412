"""Finding a teacher's files, and reading from them how it must be run.

A sentence-transformers model is a list of modules with settings. sparkpool runs the usual list (a
transformer, a pooling, a normalisation) with ONNX Runtime. Whatever it does not fully understand is left to
the sentence-transformers library, so that no setting is ever ignored.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from sparkpool.model.teacher_library import check_library
from sparkpool.model.teacher_onnx import (
    POOLING_MODES,
    SENTENCE_OUTPUT,
    OnnxSettings,
    has_external_weights,
    output_names,
)
from sparkpool.store.location import Location
from sparkpool.vectors import hub
from sparkpool.vectors.file_bytes import Unreadable, reading

# An 8-bit network comes first: it takes half the time, and its error is far smaller than any table's.
_NETWORKS = [f"{place}model{kind}.onnx" for kind in ("_quantized", "") for place in ("onnx/", "")]
_MODULES, _MODEL_CONFIG = "modules.json", "config_sentence_transformers.json"
_TRANSFORMER_CONFIG = "sentence_bert_config.json"
# What early versions of the library called that file.
_OLD_TRANSFORMER_CONFIGS = [
    f"sentence_{family}_config.json"
    for family in ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
)
_OLD_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "merges.txt",
    "sentencepiece.bpe.model",
    "spiece.model",
    "tokenizer.model",
)
_WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
# Settings of a transformer that need nothing done, as long as they have these values.
_PLAIN_TRANSFORMER = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
# The older way to name pooling modes, in the order in which the library joins their vectors.
_POOLING_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_POOLING_KEYS = {"pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"}


@dataclass(frozen=True)
class TeacherFiles:
    files: hub.Files  # those that decide the teacher's vectors, by their names within the model
    onnx: OnnxSettings | None  # None if the teacher runs through the library


def find_teacher(source: str, revisions: hub.Revisions) -> TeacherFiles:
    """Find the files of `hf:ORG/NAME` or of a folder. Call this inside `reading`."""
    if source.startswith(hub.PREFIX):
        files = hub.fetch(source, lambda get: _choose(get).files, revisions)
        return _choose(lambda name, must_know=False: files.get(name))
    if not (folder := Location.of(source)).is_folder():
        raise Unreadable("There is no such folder. For a model on the Hugging Face hub, write hf:ORG/NAME.")
    return _choose(partial(_file_in, folder))


def teacher_stamps(source: str, revisions: hub.Revisions) -> list[dict[str, Any]]:
    """Return what a manifest keeps to tell whether the teacher has changed."""
    with reading(f"the teacher {hub.shown(source)}"):
        return hub.stamps_of(source, find_teacher(source, revisions).files.values())


def _file_in(folder: Location, name: str, must_know: bool = False) -> Location | None:
    return folder / name if (folder / name).exists() else None


def _choose(get: hub.Get) -> TeacherFiles:
    try:
        model = _SentenceModel(get)
        try:
            return model.for_onnx()
        except _NeedsLibrary as obstacle:
            return model.for_library(str(obstacle))
    except (AttributeError, KeyError, TypeError) as error:
        raise Unreadable(
            f"Its JSON files are not as sentence-transformers writes them ({error!r}). Fetch them again."
        ) from error


class _NeedsLibrary(Exception):
    """Why the ONNX route cannot run a model, as in "it has no ONNX file"."""


def _within(folder: str, name: str) -> str:
    """Join two parts of a name. They come from the model's own files, and must stay inside the model."""
    path = PurePosixPath(folder, name)
    if path.is_absolute() or ".." in path.parts:
        raise Unreadable(f"It refers to {path}, which is outside the model. Choose another model.")
    return str(path)


class _SentenceModel:
    """The settings of a model. They are fetched before its weights, so that a failure comes early."""

    def __init__(self, get: hub.Get) -> None:
        self._get, self._files = get, hub.Files()
        listed = self._json(_MODULES) or []
        self.has_module_list = bool(listed)
        self.modules = [
            (module["type"], module.get("path", "")) for module in listed
        ] or self._usual_modules()
        self.kinds = [kind.rpartition(".")[2] for kind, _ in self.modules]
        self.root = self.modules[0][1]
        self.config = self._json(_MODEL_CONFIG)
        self.pooling_file = next(
            (_within(path, "config.json") for kind, path in self.modules if kind.endswith(".Pooling")), ""
        )
        self.pooling = self._json(self.pooling_file) if self.pooling_file else {}
        if self.pooling_file and self.pooling_file not in self._files:
            raise Unreadable(f"Its {_MODULES} needs {self.pooling_file}, which is missing. Fetch it again.")
        self.tokenizer_config = self._json(_within(self.root, "tokenizer_config.json"))
        self.transformer_file = _within(self.root, _TRANSFORMER_CONFIG)
        self.transformer = self._transformer_config() if self.kinds[0] == "Transformer" else {}

    def _file(self, name: str, must_know: bool = False) -> Location | None:
        if file := self._get(name, must_know=must_know):
            self._files[name] = file
        return file

    def _first(self, folder: str, names: list[str] | tuple[str, ...]) -> str | None:
        return next(filter(self._file, (_within(folder, name) for name in names)), None)

    def _json(self, name: str, must_know: bool = False) -> Any:
        try:
            return json.loads(file.read_bytes()) if (file := self._file(name, must_know)) else {}
        except ValueError as error:
            raise Unreadable(f"Its {name} is not JSON ({error}). Fetch it again.") from error

    def _usual_modules(self) -> list[tuple[str, str]]:
        """An export or a mirror may lack the list of modules, and still have the modules' folders."""
        found = [path for path in ("1_Pooling", "2_Dense") if self._file(f"{path}/config.json")]
        return [(f"sentence_transformers.{path[2:] or 'Transformer'}", path) for path in ("", *found)]

    def _transformer_config(self) -> dict[str, Any]:
        # This is the last of the settings to be fetched. So if a cache knows whether the model has this
        # file, it holds the others too, and was not filled by a client that took only the weights.
        config = self._json(self.transformer_file, must_know=True)
        if not config and self.has_module_list and (old := self._first(self.root, _OLD_TRANSFORMER_CONFIGS)):
            self.transformer_file, config = old, self._json(old)
        return config

    def for_onnx(self) -> TeacherFiles:
        self._check_settings_are_understood()
        network = self._first("", _NETWORKS)
        if not network:
            raise _NeedsLibrary("it has no ONNX file")
        if has_external_weights(self._files[network]):
            raise _NeedsLibrary("its ONNX network is in several files")
        tokenizer = _within(self.root, "tokenizer.json")
        if not self._file(tokenizer):
            raise _NeedsLibrary("it has no tokenizer.json")
        settings = OnnxSettings(
            self._files[network],
            self._files[tokenizer],
            pooling_modes=self._pooling_modes() if self.pooling_file else None,
            pools_prompt=self.pooling.get("include_prompt", True),
            prompt=self.config.get("prompts", {}).get(self.config.get("default_prompt_name")) or "",
            lower_case=bool(self.transformer.get("do_lower_case")),
            truncation_side=self.tokenizer_config.get("truncation_side", "right"),
            dimensions=self.config.get("truncate_dim"),
            max_tokens=self.transformer.get("max_seq_length"),
        )
        if others := [kind for kind in self.kinds[1:] if kind not in ("Pooling", "Normalize")]:
            # Some exports hold all the modules. They cannot leave a prompt out of the pooling, though.
            if not (settings.pools_prompt and SENTENCE_OUTPUT in output_names(settings.network)):
                raise _NeedsLibrary(f"its ONNX file lacks its {others[0]} module")
            settings = replace(settings, pooling_modes=None)
        used = [network, tokenizer, _MODULES, self.pooling_file, self.transformer_file]
        used += [_within(self.root, "tokenizer_config.json")]
        used += [_MODEL_CONFIG] if settings.prompt or settings.dimensions else []
        used += [] if self.has_module_list else ["2_Dense/config.json"]
        if not settings.max_tokens:
            settings = replace(settings, max_tokens=self._implied_length(tokenizer, used.append))
        return TeacherFiles({name: self._files[name] for name in used if name in self._files}, settings)

    def _check_settings_are_understood(self) -> None:
        for kind, _ in self.modules:
            if not kind.startswith("sentence_transformers."):
                raise Unreadable(_own_code(kind))
        if self.kinds[0] != "Transformer":
            raise _NeedsLibrary(f"it starts with a {self.kinds[0]} module")
        unknown = [
            key for key, value in self.transformer.items() if value and value != _PLAIN_TRANSFORMER.get(key)
        ]
        unknown = [key for key in unknown if key not in ("max_seq_length", "do_lower_case")]
        unknown += [key for key in self.pooling if key not in _POOLING_KEYS and key not in _POOLING_SWITCHES]
        unknown += [mode for mode in self._pooling_modes() if mode not in POOLING_MODES]
        if unknown:
            raise _NeedsLibrary(f"it has the setting {unknown[0]!r}")

    def _pooling_modes(self) -> tuple[str, ...]:
        if named := self.pooling.get("pooling_mode"):
            return (named,) if isinstance(named, str) else tuple(named)
        return tuple(mode for key, mode in _POOLING_SWITCHES.items() if self.pooling.get(key)) or ("mean",)

    def _implied_length(self, tokenizer: str, note_use: Callable[[str], None]) -> int | None:
        """Return the length limit of a model with no `max_seq_length`."""
        stated = self.tokenizer_config.get("model_max_length")
        if not self.has_module_list:  # a plain export keeps its sentence model's limit in the tokenizer
            return (self._json(tokenizer).get("truncation") or {}).get("max_length") or stated
        note_use(config := _within(self.root, "config.json"))
        positions = self._json(config).get("max_position_embeddings")
        return min((limit for limit in (stated, positions) if limit and limit > 0), default=None)

    def for_library(self, obstacle: str) -> TeacherFiles:
        if not (self.has_module_list or self._file("config.json")):
            raise Unreadable(
                "It lacks tokenizer.json with an ONNX file, and is no sentence-transformers model either. "
                "Give a sentence model, as in --teacher hf:Xenova/all-MiniLM-L6-v2, or its vectors with "
                "--teacher-column."
            )
        if not self.has_module_list and len(self.modules) > 1:
            raise Unreadable(f"It has {self.modules[1][1]}, but no {_MODULES} to go with it. Fetch it again.")
        check_library(obstacle)  # before the weights are downloaded
        for kind, folder in self.modules:
            self._add_module(kind, folder, obstacle)
        return TeacherFiles(self._files, None)

    def _add_module(self, kind: str, folder: str, obstacle: str) -> None:
        """Fetch the files that the library may read for one module."""
        config = self._json(_within(folder, "config.json"))
        if own_class := config.get("auto_map", {}).get("AutoModel"):
            raise Unreadable(_own_code(own_class))
        if kind.endswith((".Pooling", ".Normalize")):
            return
        for name in (_TRANSFORMER_CONFIG, *_TOKENIZER_FILES):
            self._file(_within(folder, name))
        if kind.endswith(".Transformer") and _within(folder, "tokenizer.json") not in self._files:
            for name in _OLD_VOCABULARIES:
                self._file(_within(folder, name))
        if kind.endswith((".Router", ".Asym")):
            routes = self._json(_within(folder, "router_config.json")) or config
            for name, inner_kind in routes["types"].items():
                self._add_module(inner_kind, _within(folder, name), obstacle)
        weights = self._first(folder, _WEIGHTS)
        if weights and weights.endswith(".json"):
            for shard in sorted(set(self._json(weights)["weight_map"].values())):
                self._file(_within(folder, shard), must_know=True)
        if not weights and kind.endswith((".Transformer", ".Dense", ".StaticEmbedding")):
            raise Unreadable(
                f"It must run through sentence-transformers, because {obstacle}, but it lacks "
                f"{_within(folder, _WEIGHTS[0])}. Give a model with all its weights, or use --teacher-column."
            )


def _own_code(name: str) -> str:
    return (
        f"It needs code of its own ({name}), and sparkpool runs no code from a model. If you trust it, embed "
        "some texts with it yourself, and give the vectors with --teacher-column."
    )
