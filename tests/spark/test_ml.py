import json
from pathlib import Path

import numpy as np
import pytest
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.classification import LogisticRegression, NaiveBayes
from pyspark.ml.evaluation import MulticlassClassificationEvaluator
from pyspark.ml.tuning import CrossValidator, CrossValidatorModel, ParamGridBuilder

from sparkpool import Encoder, PoolingVectorizer, SparkpoolError
from sparkpool.spark.ml import TextPooler, TextPoolerModel

STORED = Path(__file__).parents[1] / "stored" / "ml-stage-1"


@pytest.fixture
def labelled(spark, toy):
    texts = toy.texts(200)
    signal = toy.means(texts)[:, 3]
    rows = [(n, text, float(signal[n] > np.median(signal))) for n, text in enumerate(texts)]
    return spark.createDataFrame(rows, "id long, text string, label double")


def vectors_of(frame, name="features"):
    return np.array([row[name].toArray() for row in sorted(frame.collect())])


@pytest.mark.slow
def test_a_pipeline_survives_save_and_load_and_being_saved_over_itself(toy, labelled, tmp_path):
    pooler = TextPooler(vectors=toy.vectors, method="idf", normalize=True)
    Pipeline(stages=[pooler, NaiveBayes(modelType="gaussian")]).fit(labelled).save(str(tmp_path / "saved"))
    loaded = PipelineModel.load(str(tmp_path / "saved"))
    loaded.write().overwrite().save(str(tmp_path / "saved"))
    result = loaded.transform(labelled)
    expected = PoolingVectorizer(toy.vectors, "idf", normalize=True).fit_transform(toy.texts(200))
    np.testing.assert_allclose(vectors_of(result), expected, atol=1e-6, equal_nan=False)
    assert {"id", "text", "label", "prediction"} <= set(result.columns)
    assert loaded.stages[0].uid == pooler.uid
    assert Encoder.load(next((tmp_path / "saved/stages").glob("0_*")) / "model").method == "idf"


@pytest.mark.slow
def test_cross_validation_finds_the_setting_that_keeps_the_signal(toy, labelled, tmp_path):
    pooler = TextPooler(vectors=toy.vectors, method="pca")
    validator = CrossValidator(
        estimator=Pipeline(stages=[pooler, LogisticRegression(maxIter=8)]),
        estimatorParamMaps=ParamGridBuilder().addGrid(pooler.dimensions, [1, 8]).build(),
        evaluator=MulticlassClassificationEvaluator(metricName="accuracy"),
        numFolds=2,
        parallelism=2,
        seed=0,
    )
    validator.fit(labelled).save(str(tmp_path / "saved"))
    loaded = CrossValidatorModel.load(str(tmp_path / "saved"))
    assert loaded.bestModel.stages[0].encoder.width == 8
    assert loaded.avgMetrics[0] < 0.9 < loaded.avgMetrics[1]


def test_a_model_folder_becomes_a_stage_that_joins_columns(spark, toy):
    frame = spark.createDataFrame(
        [(1, "w1", ("w2 w3",)), (2, None, (None,))], "id int, a string, b struct<c string>"
    )
    result = TextPoolerModel(toy.model, inputCols=["a", "b.c"], outputCol="v").transform(frame)
    np.testing.assert_allclose(vectors_of(result, "v"), toy.means(["w1 w2 w3", ""]), atol=1e-6)
    assert result.schema["v"].metadata == {"ml_attr": {"num_attrs": 8}}


def test_an_estimator_keeps_its_settings(spark, tmp_path):
    pooler = TextPooler(vectors="glove.txt", sifA=0.01).setInputCol("body")
    pooler.save(str(tmp_path))
    assert TextPooler.load(str(tmp_path)).extractParamMap() == pooler.extractParamMap()


def test_the_stored_stage_still_loads(spark):
    frame = spark.createDataFrame([("red blue",)], "body string")
    assert vectors_of(TextPoolerModel.load(str(STORED)).transform(frame), "pooled").tolist() == [[2, 3]]


def test_saving_replaces_only_a_stage_and_only_when_asked(spark, toy, tmp_path):
    stage = TextPoolerModel(toy.model)
    stage.save(str(tmp_path / "stage"))
    with pytest.raises(SparkpoolError, match=r"overwrite\(\)"):
        stage.save(str(tmp_path / "stage"))
    stage.setOutputCol("other").write().overwrite().save(str(tmp_path / "stage"))
    assert TextPoolerModel.load(str(tmp_path / "stage")).getOutputCol() == "other"
    with pytest.raises(SparkpoolError, match="does not hold a saved TextPoolerModel"):
        stage.write().overwrite().save(str(tmp_path))

    file = tmp_path / "stage/metadata/part-00000"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 2}))
    with pytest.raises(SparkpoolError, match="Upgrade"):
        TextPoolerModel.load(str(tmp_path / "stage"))


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputcol": "text"}, "Did you mean 'inputCol'"),
        ({"inputCol": "body"}, "body.*Check inputCol"),
        ({"inputCol": "label"}, "not text"),
        ({"outputCol": "Label"}, "already a column"),
        ({"inputCol": "text", "inputCols": ["text"]}, "only one"),
    ],
)
def test_mistakes(toy, labelled, params, message):
    with pytest.raises(SparkpoolError, match=message):
        TextPoolerModel(toy.model, **params).transform(labelled)


@pytest.mark.slow
def test_a_saved_estimator_holds_no_secret_of_a_uri(spark, tmp_path):
    uri = "s3://key:hunter2@bucket/file?session_token=hunter2"
    TextPooler(vectors=uri, counts=uri, teacher=uri).save(str(tmp_path / "saved"))
    assert "hunter2" not in (tmp_path / "saved/metadata/part-00000").read_text()
    assert TextPooler.load(str(tmp_path / "saved")).getOrDefault("vectors") == "s3://bucket/file"
