"""The peer of a whole `encode`: model2vec and pyarrow in a process pool. Arguments: model, corpus, output."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from model2vec import StaticModel

PART_ROWS = 25_000


def write_part(start: int) -> None:
    rows = corpus.slice(start, PART_ROWS)
    vectors = model.encode(rows["text"].to_pylist(), max_length=None)
    features = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
    table = rows.drop_columns("text").append_column("features", features)
    pq.write_table(table, output / f"{start}.parquet", compression="none", use_dictionary=False)


if __name__ == "__main__":  # the workers are forked, and find the model and the corpus in place
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    model, corpus, output = (
        StaticModel.from_pretrained(sys.argv[1]),
        pq.read_table(sys.argv[2]),
        Path(sys.argv[3]),
    )
    output.mkdir()
    with ProcessPoolExecutor() as pool:
        list(pool.map(write_part, range(0, len(corpus), PART_ROWS)))
