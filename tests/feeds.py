"""Files with ids for the tests of streams and partitions, and the check that each id came out once."""

import csv
import os

import numpy as np
import pandas as pd

from sparkpool import read_features


def text_of(id):
    """Tells the id, so that a vector on the wrong row shows."""
    return f"w{id % 200} w{id // 200 % 200} w{id * 7 % 199}"


def drop(file, ids, **columns):
    """As a producer should: written under another name, then renamed."""
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}")
    with draft.open("w", newline="", encoding="utf-8") as opened:
        rows = ([id, text_of(id), *columns.values()] for id in ids)
        csv.writer(opened).writerows([["id", "text", *columns], *rows])
    os.replace(draft, file)
    return file


def check_rows(toy, ids, found_ids, vectors):
    found_ids = [int(id) for id in found_ids]
    assert sorted(found_ids) == sorted(ids)
    expected = toy.means(map(text_of, found_ids))
    np.testing.assert_allclose(np.array(list(vectors)), expected, rtol=0, atol=1e-5, equal_nan=False)


def check_folder(toy, folder, ids):
    """Both by the manifest and as pandas finds the files."""
    matrix, columns = read_features(folder)
    check_rows(toy, ids, columns.id, matrix)
    frame = pd.read_parquet(folder)
    check_rows(toy, ids, frame.id, frame.features)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
