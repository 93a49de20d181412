"""Stages for a `pyspark.ml` pipeline.

A saved stage records its class's full name, so these classes must never be moved or renamed.
"""

import json
import re
import time
from dataclasses import Field
from typing import Any, Self, get_args

from pyspark.ml import Estimator, Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.param import Param, Params, TypeConverters
from pyspark.ml.param.shared import HasInputCol, HasInputCols, HasOutputCol
from pyspark.ml.util import DefaultParamsReader, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame

from sparkpool.columns import FEATURES, loose_name
from sparkpool.errors import SparkpoolError, did_you_mean
from sparkpool.model.encoder import Encoder
from sparkpool.model.options import DENSE_OPTIONS
from sparkpool.spark.api import as_encoder, features_udf, fit
from sparkpool.spark.failures import user_errors
from sparkpool.spark.frames import arrow_schema
from sparkpool.spark.hadoop import as_spark_reads
from sparkpool.store.location import Location, PathLike, storage_errors
from sparkpool.store.manifest import damaged, write_json
from sparkpool.tokens.texts import check_text_types

__all__ = ["TextPooler", "TextPoolerModel"]

FORMAT_VERSION = 1
_METADATA = "metadata/part-00000"  # where Spark's own readers look
_PATHS = ("vectors", "counts", "teacher")
_CONVERTERS: dict[Any, Any] = {
    str: TypeConverters.toString,
    int: TypeConverters.toInt,
    float: TypeConverters.toFloat,
    bool: TypeConverters.toBoolean,
}


def _param(name: str, doc: str, converter: Any) -> Param:
    return Param(Params._dummy(), name, doc, lambda value: None if value is None else converter(value))


def _camel(name: str) -> str:
    return re.sub(r"_(\w)", lambda match: match[1].upper(), name)


def _option_param(option: Field) -> Param:
    kind = (get_args(option.type) or [option.type])[0]
    converter = str if option.name in _PATHS else _CONVERTERS[kind]
    return _param(_camel(option.name), option.metadata["help"], converter)


class _Stage(HasInputCol, HasInputCols, HasOutputCol, MLReadable, MLWritable):
    """The column parameters and the persistence that the estimator and the model share."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(inputCol="text", outputCol=FEATURES)
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        names = [param.name for param in self.params]
        for name in params.keys() - set(names):
            raise SparkpoolError(
                f"{type(self).__name__} has no parameter {name!r}.{did_you_mean(name, names)}"
            )
        return self._set(**params)

    def setInputCol(self, value: str) -> Self:
        return self._set(inputCol=value)

    def setInputCols(self, value: list[str]) -> Self:
        return self._set(inputCols=value)

    def setOutputCol(self, value: str) -> Self:
        return self._set(outputCol=value)

    def _text_columns(self) -> list[str]:
        if self.isSet(self.inputCol) and self.isSet(self.inputCols):
            raise SparkpoolError("Both inputCol and inputCols are set. Set only one.")
        return self.getInputCols() if self.isSet(self.inputCols) else [self.getInputCol()]

    def write(self) -> MLWriter:
        return _StageWriter(self)

    @classmethod
    def read(cls) -> MLReader:
        return _StageReader(cls)


class TextPooler(_Stage, Estimator["TextPoolerModel"]):
    """Fits a model on `inputCol`, or on `inputCols` joined by spaces.

    The other parameters are the flags of `sparkpool fit`, in camel case.
    """

    vectors = _param("vectors", "word vectors: a path, a URI or hf:ORG/NAME", str)
    counts = _param("counts", "a file of word counts to use in place of the corpus's", str)
    vars().update({_camel(option.name): _option_param(option) for option in DENSE_OPTIONS})

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        defaults = {_camel(option.name): option.default for option in DENSE_OPTIONS}
        self._setDefault(vectors=None, counts=None, **defaults)

    def _fit(self, dataset: DataFrame) -> "TextPoolerModel":
        names = ["vectors", "counts", *(option.name for option in DENSE_OPTIONS)]
        chosen = {name: self.getOrDefault(_camel(name)) for name in names}
        with user_errors("Check inputCol."):
            texts = dataset.select(*self._text_columns())
            rows = dataset.select(*self._text_columns(), *filter(None, [chosen["teacher_column"]]))
            if chosen["teacher_column"]:
                chosen["teacher_column"] = rows.columns[-1]
            model = TextPoolerModel(fit(rows, text=texts.columns, **chosen))
        return self._copyValues(model._resetUid(self.uid))


class TextPoolerModel(_Stage, Model):
    """Adds `outputCol`, an MLlib vector. Get one from `TextPooler.fit`, an `Encoder` or a model folder."""

    def __init__(self, model: Encoder | PathLike, **params: Any) -> None:
        super().__init__(**params)
        # Keep a private copy, because Spark deletes a pipeline's folder before saving over it.
        self.encoder = as_encoder(model).detached()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        name = self.getOutputCol()
        if loose_name(name) in map(loose_name, dataset.columns):
            raise SparkpoolError(f"There is already a column {name!r}. Choose another outputCol.")
        texts = self._text_columns()
        with user_errors("Check inputCol."):  # Only the texts are checked: Arrow lacks MLlib's vectors.
            check_text_types(list(arrow_schema(dataset.select(*texts).schema)))
        vectors = array_to_vector(features_udf(dataset.sparkSession, self.encoder)(*texts))
        # With the width in the metadata, later stages need no pass over the data to learn it.
        return dataset.select(
            "*", vectors.alias(name, metadata={"ml_attr": {"num_attrs": self.encoder.width}})
        )


def _class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def _without_secrets(param: Param, value: Any) -> Any:
    """Remove credentials from a URI before it is saved. A loaded stage takes them from the environment."""
    return str(Location.of(value)) if param.name in _PATHS and "://" in str(value) else value


class _StageWriter(MLWriter):
    """Unlike Spark's writer, this overwrites only a saved stage, and deletes nothing before writing."""

    def __init__(self, stage: _Stage) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str) -> None:
        stage = self._stage
        metadata = {
            "class": _class_name(type(stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": self.sparkSession.version,
            "uid": stage.uid,
            "paramMap": {
                param.name: _without_secrets(param, value) for param, value in stage._paramMap.items()
            },
            "defaultParamMap": {param.name: value for param, value in stage._defaultParamMap.items()},
            "format_version": FORMAT_VERSION,
        }
        with storage_errors(f"write to {path}"):
            folder = as_spark_reads(self.sparkSession, path)
            if folder.files():
                if not self.shouldOverwrite:
                    raise SparkpoolError(f"{folder} exists. Use write().overwrite(), or another folder.")
                _read_metadata(folder, type(stage))
            if isinstance(stage, TextPoolerModel):
                stage.encoder.save(folder / "model", overwrite=True)
            (folder / _METADATA).parent.make_folder()
            write_json(folder / _METADATA, metadata, indent=None)


class _StageReader(MLReader):
    def __init__(self, kind: type[_Stage]) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> _Stage:
        with storage_errors(f"read {path}"):
            folder = as_spark_reads(self.sparkSession, path)
            metadata = _read_metadata(folder, self._kind)
        kind = self._kind
        stage = kind(Encoder.load(folder / "model")) if issubclass(kind, TextPoolerModel) else kind()
        DefaultParamsReader.getAndSetParams(stage._resetUid(metadata["uid"]), metadata)
        return stage


def _read_metadata(folder: Location, kind: type) -> dict[str, Any]:
    file = folder / _METADATA
    try:
        metadata = json.loads(file.read_bytes()) if file.exists() else {}
    except ValueError as error:
        raise damaged(folder, f"its metadata cannot be read ({error})") from error
    if metadata.get("class") != _class_name(kind):
        raise SparkpoolError(f"{folder} does not hold a saved {kind.__name__}. Check the path.")
    if metadata["format_version"] > FORMAT_VERSION:
        raise SparkpoolError(f"{folder} was saved by a newer sparkpool. Upgrade sparkpool.")
    return metadata
