"""A correction may bring a class that the label column could not hold."""

import pandas as pd
import pytest

from tests.review.test_review import CLEAR


@pytest.mark.parametrize(("kind", "classes"), [(int, ["0", "1"]), (bool, ["false", "true"])])
def test_a_new_class_need_not_be_of_the_columns_type(train, kind, classes):
    rows = CLEAR.assign(label=(CLEAR["label"] == "cat").astype(kind))
    with pd.ExcelWriter("own.xlsx") as book:
        rows[["text"]][:1].assign(label="unclear").to_excel(book, index=False)
        pd.DataFrame({"class": ["unclear"]}).to_excel(book, sheet_name="Classes", index=False)
    summary = train(rows, "--corrections", "own.xlsx", file="posts.parquet").summary
    assert summary["classes"] == [*classes, "unclear"]
