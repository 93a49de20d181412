"""Delta and Iceberg tables in a catalog, as the input of a command."""

import numpy as np
import pytest

from sparkpool import read_features

pytestmark = pytest.mark.cluster


@pytest.mark.parametrize(("table", "table_format"), [("default.texts", "delta"), ("ice.db.texts", "iceberg")])
def test_a_table_is_encoded_without_its_deleted_rows(spark, cli, toy, tmp_path, table, table_format):
    texts = toy.texts(20)
    spark.createDataFrame(enumerate(texts), "id int, text string").writeTo(table).using(table_format).create()
    spark.sql(f"delete from {table} where id >= 15")
    done = cli("encode", "--model", toy.model, "--table", table, "--id", "id", "--output", tmp_path / "out")
    assert done.summary["rows"] == 15
    matrix, columns = read_features(tmp_path / "out")
    np.testing.assert_allclose(matrix[columns.id.argsort()], toy.means(texts[:15]), atol=1e-6)
