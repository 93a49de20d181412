"""Fuzzes the readers of vectors and counts. Any bytes must give a sound result or a SparkpoolError.

pip install atheris
python tests/fuzz/fuzz_vectors.py CORPUS_FOLDER -max_total_time=600 -max_len=2048
"""

import gzip
import logging
import struct
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from tokenizers import Tokenizer, models

with atheris.instrument_imports(include=["sparkpool"]):
    from sparkpool.errors import SparkpoolError
    from sparkpool.vectors import read_vectors
    from sparkpool.vectors.counts_file import read_counts

TEXT = "the 0.5 -1e-3\r\n. . . 1 2 \ncafé 0 0\nthe 3.0 4.0\nWindows 7 0.1 0.2\n".encode()
VECTOR = struct.pack("<2f", 0.5, -2)


def write_seeds(folder):
    seeds = [TEXT, b"5 2\n" + TEXT, gzip.compress(TEXT), b'word,count\n"a,",3\nb,4\n', b"a 1\nb c 2.5\n"]
    seeds += [b"2 2\na " + VECTOR + gap + b"b\xc3 " + VECTOR + gap for gap in (b"", b"\n")]
    for number, seed in enumerate(seeds):
        (folder / f"seed-{number}").write_bytes(seed)
    for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA):
        with zipfile.ZipFile(folder / f"seed-zip-{method}", "w", method) as archive:
            archive.writestr("glove.txt", TEXT)
    table = pa.table({"word": ["a", "b"], "vector": [[1.0, 2.0], [3.0, 4.0]]})
    pq.write_table(table, folder / "seed-parquet", compression="none", store_schema=False)
    tensors = {"embeddings": np.eye(2, dtype="f2"), "mapping": np.array([1, 0]), "weights": np.ones(2)}
    safetensors.numpy.save_file(tensors, folder / "seed-safetensors")


def check(data, work):
    file = work / "model" / "model.safetensors"
    for old in (file, work / "vectors.npy"):  # writing over a file would wait for the disk
        old.unlink(missing_ok=True)
    file.write_bytes(data)
    with suppress(SparkpoolError):
        vectors = read_vectors(file.parent if data[8:9] == b"{" else file, work)
        matrix = np.load(vectors.matrix_file)
        assert np.isfinite(matrix).all() and matrix.any(axis=1).all()
        assert set(vectors.rows.tolist()) - {-1} == set(range(len(matrix)))
        if vectors.words is not None:
            assert len(set(vectors.words.to_pylist())) == len(vectors.rows)
    with suppress(SparkpoolError):
        words, counts = read_counts(file)
        assert len(words) == len(counts) and np.isfinite(counts.sum()) and counts.min() >= 0


def main():
    logging.disable()
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    write_seeds(corpus)
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (work / "model").mkdir()
        Tokenizer(models.WordLevel({"a": 0, "?": 1}, "?")).save(str(work / "model" / "tokenizer.json"))
        atheris.Setup(sys.argv, lambda data: check(data, work))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
