import io
import json

import msgpack
import numpy as np
import pytest

from sparkpool.errors import SparkpoolError
from sparkpool.vectors import read_vectors, source_stamps

# From spaCy's StringStore.
KEYS = {
    "coffee": 3197928453018144401,
    "café": 32833993555699147,
    "Coffee": 3474706295102377020,
    "eightchr": 16614730885346826757,
    "internationalization": 13482343820443705570,
    "number": 432,
    "zero": 17357998638239906810,
}
ROWS = {"number": 3, "coffee": 0, "café": 1, "Coffee": 0, "eightchr": 1, "internationalization": 3, "zero": 2}
MATRIX = np.array([[1, 2], [3, 4], [0, 0], [5, 6], [7, 8]], np.float32)


@pytest.fixture
def model(save, tmp_path):
    np.save(array := io.BytesIO(), MATRIX)
    folder = "en_tiny/en_tiny-1.0"
    save(f"{folder}/vocab/vectors", array.getvalue())
    save(
        f"{folder}/vocab/key2row", msgpack.packb({KEYS[word]: row for word, row in ROWS.items()} | {9999: 4})
    )
    save(
        f"{folder}/vocab/strings.json", json.dumps(["", "unused", "\ud800", *sorted(set(KEYS) - {"number"})])
    )
    return tmp_path / folder


def test_keys_become_words_that_share_rows(load, model):
    expected = [(word, MATRIX[row].tolist() if word != "zero" else None) for word, row in ROWS.items()]
    for source in (model, model / "vocab", model.parent):
        result = load(source)
        assert list(result.table.items()) == expected
        assert (len(result.matrix), result.facts["keys_without_word"]) == (3, 1)
        assert len(source_stamps(source)) == 3


@pytest.mark.parametrize("name", ["vectors", "key2row", "strings.json"])
@pytest.mark.parametrize("size", [0, 20, -3])
def test_a_cut_off_file_is_refused(load, model, name, size):
    path = model / "vocab" / name
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(SparkpoolError, match="cut off"):
        load(model)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("key2row", msgpack.packb({}), "_md or _lg"),
        ("key2row", msgpack.packb({432: 5}), "does not fit"),
        ("vectors.cfg", b'{"mode": "floret"}', "floret"),
    ],
)
def test_models_without_a_table_of_words_are_refused(load, model, name, content, message):
    (model / "vocab" / name).write_bytes(content)
    with pytest.raises(SparkpoolError, match=message):
        load(model)


@pytest.mark.slow
def test_every_key_of_lg_finds_its_word(lg_folder, tmp_path):
    vectors = read_vectors(lg_folder, tmp_path)
    key2row = msgpack.unpackb((lg_folder / "vocab/key2row").read_bytes(), strict_map_key=False)
    rows = dict(zip(vectors.words.to_pylist(), vectors.rows, strict=True))
    assert len(rows) == len(key2row)
    ours, theirs = (
        np.load(path, mmap_mode="r") for path in (vectors.matrix_file, lg_folder / "vocab/vectors")
    )
    for word in ("coffee", "café", "number", "internationalization"):
        assert ours[rows[word]].tolist() == theirs[key2row[KEYS[word]]].tolist()
    vectors.matrix_file.unlink()
