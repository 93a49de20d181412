from dataclasses import dataclass

import numpy as np
import pytest

from sparkpool.vectors import read_vectors


@dataclass
class Result:
    table: dict  # from each word or token id to its vector, or to None
    matrix: np.ndarray
    facts: dict


@pytest.fixture(scope="session")
def load(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")

    def load(source):
        vectors = read_vectors(str(source), scratch)
        matrix = np.load(vectors.matrix_file)
        assert (matrix.dtype, vectors.rows.dtype, matrix.flags.c_contiguous) == (np.float32, np.int32, True)
        assert matrix.any(axis=1).all()
        assert set(vectors.rows.tolist()) - {-1} == set(range(len(matrix)))
        assert (vectors.words is None) != (vectors.tokenizer_json is None)
        keys = range(len(vectors.rows)) if vectors.words is None else vectors.words.to_pylist()
        rows = (None if row < 0 else matrix[row].tolist() for row in vectors.rows)
        return Result(dict(zip(keys, rows, strict=True)), matrix, vectors.facts)

    return load
