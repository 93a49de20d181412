"""Runs the commands in the JSON file `argv[1]` on one session, and writes how each ended to `argv[2]`."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from sparkpool.cli.main import main
from sparkpool.spark.session import start_session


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
    return {name: [list(row.features) for row in sorted(each.collect())] for name, each in frames.items()}


if __name__ == "__main__":
    spark, outcomes = start_session(), {}
    for name, arguments in json.loads(Path(sys.argv[1]).read_text()).items():
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            if name == "api":
                print(json.dumps({"spark": spark.version, **through_the_api(spark, *arguments)}))
            code = 0 if name == "api" else main([*arguments, "--json"], on_spark=True)
        outcomes[name] = [code, out.getvalue(), err.getvalue()]
        print(name, outcomes[name], flush=True)
    Path(sys.argv[2]).write_text(json.dumps(outcomes))
    spark.stop()
