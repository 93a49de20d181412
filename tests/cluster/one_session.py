"""Runs the commands in the JSON file `argv[1]` on one session, and writes how each ended to `argv[2]`."""

import gc
import io
import json
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from sparkpool.cli.main import main
from sparkpool.spark.session import spark_context, start_session


def through_the_api(spark, vectors, folder):
    from pyspark.ml import Pipeline, PipelineModel

    from sparkpool.spark import encode, encode_udf, fit
    from sparkpool.spark.ml import TextPooler

    frame = spark.createDataFrame([(0, "w1 w2"), (1, None), (2, "w2 w3 unheard")], "id int, text string")
    model = fit(frame, vectors, "idf")
    Pipeline(stages=[TextPooler(vectors=vectors, method="idf")]).fit(frame).save(folder)
    frames = {
        "encode": encode(frame, model),
        "udf": frame.withColumn("features", encode_udf(model)("text")),
        "pipeline": PipelineModel.load(folder).transform(frame),
    }
    found = {name: [list(row.features) for row in sorted(each.collect())] for name, each in frames.items()}
    if spark_context(spark):  # a Connect server runs such a function itself
        found["batches"] = in_batches(spark, fit(None, vectors, "mean"))
    return found


def in_batches(spark, model):
    """Two micro-batches, each with a session of its own, and then the application's session again."""
    from sparkpool.spark import encode

    found = []

    def encode_first(frame, _=None):
        gc.collect()
        found.append(list(encode(frame.selectExpr("'w1' as text"), model).first().features))

    rows = spark.readStream.format("rate-micro-batch").options(rowsPerBatch=1, numPartitions=1).load()
    query = rows.writeStream.foreachBatch(lambda frame, number: number < 2 and encode_first(frame)).start()
    while len(found) < 2:
        query.awaitTermination(1)
    query.stop()
    encode_first(spark.range(0, 1, 1, 1))
    return found


def through_the_notebook(spark, notebook, folder, table):
    """Runs its cells, and then each other way from a DataFrame to predictions or features."""
    from sparkpool.spark import predict_udf, write_features, write_stream

    names, folder = {}, Path(folder)
    for cell in json.loads(Path(notebook).read_text())["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), names)
        if "parameters" in cell["metadata"].get("tags", ()):
            names |= {"VECTORS": folder / "vectors.txt", "PREDICTOR": folder / "predictor", "TABLE": table}
    tickets, predictor = names["tickets"].where("team is null"), names["predictor"]
    spark.udf.register("team_of", predict_udf(folder / "predictor"))
    write_features(tickets, predictor.encoders[0], folder / "features", "body", id="id")
    tickets.write.parquet(str(folder / "arriving"))
    arriving = spark.readStream.schema(tickets.schema).parquet(str(folder / "arriving"))
    write_stream(
        arriving, folder / "predictor", folder / "scored", "body", id="id", once=True
    ).awaitTermination()
    return {
        "accuracy": names["figures"]["accuracy"],
        "report": names["figures"]._repr_html_(),
        "table": sorted(spark.table(table).select("id", "body", "prediction").collect()),
        "sql": sorted(tickets.selectExpr("id", "body", "team_of(body)").collect()),
    }


if __name__ == "__main__":
    spark, outcomes = start_session(), {}
    for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
        started = time.monotonic()
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            if name == "api":
                print(json.dumps({"spark": spark.version, **through_the_api(spark, *arguments)}))
            if name == "notebook":
                print(json.dumps(through_the_notebook(spark, *arguments)))
            code = 0 if name in ("api", "notebook") else main([*arguments, "--json"], on_spark=True)
        outcomes[name] = [code, out.getvalue(), err.getvalue()]
        print(name, f"{time.monotonic() - started:.0f} s", outcomes[name], flush=True)
    Path(sys.argv[2]).write_text(json.dumps(outcomes))
    spark.stop()
