"""Prints the CPU seconds of predicting from a list of texts.

Arguments: a predictor or a fastText model, a Parquet corpus, how many texts, and how many in each call.
"""

import sys
import time
from pathlib import Path

import pyarrow.parquet as pq

if __name__ == "__main__":
    model, corpus, (rows, at_once) = Path(sys.argv[1]), sys.argv[2], map(int, sys.argv[3:])
    if model.is_dir():
        from sparkpool import Predictor

        predict = Predictor.load(model).predict
    else:
        import fasttext

        predict = fasttext.load_model(str(model)).predict
    texts = pq.read_table(corpus)["text"].to_pylist()
    predict(["A first text loads the code of the café."] * 100)
    calls = [texts[start : start + at_once] for start in range(0, min(rows, len(texts)), at_once)]
    started = time.process_time()
    for call in calls:
        predict(call)
    print(time.process_time() - started)
