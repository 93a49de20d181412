"""`sparkpool run`: fit, encode, train and evaluate from one file, for one method or several."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sparkpool.commands import encode, evaluate, fit, train
from sparkpool.commands.common.config import check_keys, layered, read_toml
from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.input import Input
from sparkpool.commands.common.settings import Names, Settings, setting
from sparkpool.commands.common.writing import operation_options
from sparkpool.errors import OutOfDateError, SparkpoolError
from sparkpool.learning.data.input_options import InputOptions
from sparkpool.learning.data.row_filters import RowFilter, one_in_five
from sparkpool.model.fitting import KnownTransforms
from sparkpool.model.method import Method
from sparkpool.pipeline.job import as_list
from sparkpool.progress import log
from sparkpool.store.location import Location, storage_errors
from sparkpool.store.manifest import write_json

_STEPS: dict[str, type[Settings]] = {
    "fit": fit.FitSettings,
    "encode": encode.EncodeSettings,
    "train": train.TrainSettings,
    "evaluate": evaluate.EvaluateSettings,
}
_TIMES = "seconds.json"  # how long each step took when it last had work to do
_STACK = "stack"


class RunSettings(Settings):
    file: str = setting(..., "FILE.toml", "the settings of the run and of its steps", positional=True)
    folder: str = setting("sparkpool-run", "DIR", "where the results go, in a folder for each method")
    method: Names = setting([], "METHOD", "one or more methods to compare", several=True)
    vectors: str | None = setting(None, "SOURCE", "word vectors, in place of the file's")
    train: str | None = setting(None, "PATH", "the training corpus, in place of the file's input")
    dev: str | None = setting(None, "PATH", "a corpus to tune on")
    test: str | None = setting(None, "PATH", "a corpus to evaluate on; without one, a fifth is held out")
    stack: bool = setting(False, "", "also stack the methods")
    refit: bool = setting(False, "", "fit the model again if its corpus has changed")


def run(settings: RunSettings, context: Context) -> Summary:
    job = _Run(settings, read_toml(settings.file), context)
    methods = job.methods()
    stack = settings.stack or job.values("train").get("stack", False)
    if stack and len(methods) < 2:
        raise SparkpoolError("A stack needs two or more methods. List them, or leave out `stack`.")
    for method in methods:  # Check every step first, so that a mistake shows before any work is done.
        job.check(method)
    results = [job.one_method(method) for method in methods]
    if stack:
        results.append(job.learn(_STACK, methods, {}))
    return {"folder": str(job.folder), "results": results}


@dataclass
class _Run:
    settings: RunSettings
    content: dict[str, Any]
    context: Context
    folder: Location = field(init=False)
    transforms: KnownTransforms = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.folder = Location.of(self.settings.folder)
        for name, kind in _STEPS.items():
            check_keys(
                self._section(name),
                {"master", "cores", *kind.model_fields},
                f"[{name}] in {self.settings.file}",
            )

    def _section(self, step: str) -> dict[str, Any]:
        return section if isinstance(section := self.content.get(step), dict) else {}

    def values(self, step: str) -> dict[str, Any]:
        """Settings as `--config` gives them, but a top-level `where` only filters the corpus."""
        own = _STEPS[step].model_fields.keys() - {"overwrite", *getattr(_STEPS[step], "for_texts", ())}
        shared = own - {"where", "dev"} if step in ("train", "evaluate") else own
        top = {key: value for key, value in self.content.items() if key in shared}
        section = {key: value for key, value in self._section(step).items() if key in own}
        flags = {"input": self.settings.train, "vectors": self.settings.vectors}
        if step == "fit" and section.keys() & {"input", "table"}:  # it has a corpus of its own
            del flags["input"]
        return layered(top, section, {key: value for key, value in flags.items() if value and key in own})

    def methods(self) -> list[str]:
        named = self.settings.method or self.values("fit").get("method") or "sif"
        methods = named if isinstance(named, list) else [named]
        return list(dict.fromkeys(str(Method.parse(str(method))) for method in methods))

    def _path(self, name: str, part: str) -> str:
        return f"{(place := self.folder / name / part).root}{place.path}{place.query}"

    def _fitting(self, method: str) -> fit.FitSettings:
        own = {"method": method, "model": self._path(method, "model")}
        values = self.values("fit")
        names_corpus = [self._section(step).keys() & {"input", "table"} for step in ("fit", "encode")]
        if not (any(names_corpus) and values.keys() & {"input", "table"}):  # Use the training corpus.
            corpus = self.values("encode")
            values = {
                key: corpus[key] for key in corpus.keys() & fit.FitSettings.model_fields.keys()
            } | values
        fitting = self.context.settle(fit.FitSettings, values | own)
        second = self.values("encode").get("pair_text")
        if second and not self._section("fit").keys() & {"text", "input", "table"}:
            return fitting.model_copy(update={"text": [*fitting.text, second]})
        return fitting

    def _encodings(self, method: str) -> dict[str, encode.EncodeSettings]:
        values = self.values("encode") | {"model": self._path(method, "model")}
        corpora: dict[str, dict[str, str]] = {"train": {}} | {
            name: {"input": path} for name in ("dev", "test") if (path := getattr(self.settings, name))
        }
        training, encodings = self._training(method, [method]), {}
        for name, corpus in corpora.items():
            own = self.context.settle(
                encode.EncodeSettings, layered(values, corpus, {"output": self._path(method, name)})
            )
            given = InputOptions(operation_options(own).pairing, blend=tuple(training.blend)).given_columns
            needed = [*as_list(training.label), *given, *filter(None, [training.group, training.weight])]
            if own.keep is not None or training.group in (*own.text, own.pair_text or ""):
                own = own.model_copy(update={"keep": list(dict.fromkeys([*(own.keep or []), *needed]))})
            encodings[name] = own
        return encodings

    def _training(self, name: str, methods: list[str]) -> train.TrainSettings:
        own = {
            "features": [self._path(method, "train") for method in methods],
            "dev": [self._path(method, "dev") for method in methods if self.settings.dev],
            "model": [self._path(method, "model") for method in methods],
            "predictor": self._path(name, "predictor"),
            "stack": len(methods) > 1,
        }
        return self.context.settle(train.TrainSettings, self.values("train") | own)

    def _evaluation(self, name: str, methods: list[str]) -> evaluate.EvaluateSettings:
        own = {
            "features": [self._path(method, "test" if self.settings.test else "train") for method in methods],
            "predictor": self._path(name, "predictor"),
            "report": self._path(name, "report"),
        }
        return self.context.settle(evaluate.EvaluateSettings, self.values("evaluate") | own)

    def check(self, method: str) -> None:
        self._evaluation(method, [method])
        self._fitting(method).options  # noqa: B018  (Building the options checks them.)
        training_files: set[Location] = set()
        for name, encoding in self._encodings(method).items():
            source = Input(encoding, self.context)
            source.check_apart_from(self.folder)
            files = {file.stored.location.resolved() for file in source.files}
            if name == "train":
                training_files = files
            elif shared := files & training_files:
                raise SparkpoolError(
                    f"{shared.pop()} is in both the training corpus and `{name}`. Narrow the input or, to "
                    "hold out some rows of one corpus, give `where` in [evaluate] and no `test`."
                )

    def one_method(self, method: str) -> Summary:
        log.info("Method %s", method)
        fit_step = partial(
            fit.fit, keep_if_corpus_changed=not self.settings.refit, transforms=self.transforms
        )
        steps = {"fit": self._bring_up_to_date(method, "fit", fit_step, self._fitting(method))}
        for name, encoding in self._encodings(method).items():
            steps[f"encode {name}"] = self._bring_up_to_date(
                method, f"encode {name}", encode.encode, encoding
            )
        return self.learn(method, [method], steps)

    def learn(self, name: str, methods: list[str], steps: dict[str, Summary]) -> Summary:
        training, evaluation = self._training(name, methods), self._evaluation(name, methods)
        folders = training.folders()
        trained_on: RowFilter | None = None
        held_out: RowFilter | None = None
        if not self.settings.test and evaluation.where:
            rest = f"({training.where or 'true'}\n) AND NOT coalesce({evaluation.where}\n, false)"
            training = training.model_copy(update={"where": rest})
        elif not self.settings.test:
            trained_on, held_out = (one_in_five(held, training.group) for held in (False, True))
        steps["train"] = self._bring_up_to_date(
            name, "train", partial(train.train, among=trained_on), training
        )
        steps["evaluate"] = scores = evaluate.evaluate(evaluation, self.context, held_out)
        measure = next(each for each in ("accuracy", "macro_f1", "map", "rmse") if each in scores)
        return {
            "method": name,
            "width": sum(folder.column.width for folder in folders),
            "measure": measure,
            "score": scores[measure],
            "interval": scores[f"{measure}_interval"],
            "seconds": {step: seconds for step, seconds in self._times(name).items() if step in steps},
            "report": scores["report"],
            "steps": steps,
        }

    def _bring_up_to_date(
        self, name: str, title: str, step: Callable[[Any, Context], Summary], settings: Settings
    ) -> Summary:
        """The run owns its folder, so a result there that is out of date is replaced without asking."""
        try:
            summary = step(settings, self.context)
        except OutOfDateError:
            summary = step(settings.model_copy(update={"overwrite": True}), self.context)
        if summary["status"] == "up to date":
            log.info("%s: up to date.", title.capitalize())
        else:
            with storage_errors(f"write to {self.folder}"):
                write_json(self.folder / name / _TIMES, self._times(name) | {title: summary["seconds"]})
        return summary

    def _times(self, name: str) -> dict[str, float]:
        file = self.folder / name / _TIMES
        return json.loads(file.read_bytes()) if file.exists() else {}


def describe(summary: Summary) -> list[str]:
    results = summary["results"]
    table = [["method", results[0]["measure"], "95% interval", "width", "fit s", "encode s", "train s"]]
    for result in results:
        times = [
            sum(seconds for title, seconds in result["seconds"].items() if title.startswith(step))
            for step in ("fit", "encode", "train")
        ]
        figures = [
            f"{result['score']:.4f}",
            "{:.4f} to {:.4f}".format(*result["interval"]),
            f"{result['width']:,}",
        ]
        table.append([result["method"], *figures, *(f"{seconds:.1f}" for seconds in times)])
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table]
    return lines + [f"Report: {result['report']}" for result in results]
