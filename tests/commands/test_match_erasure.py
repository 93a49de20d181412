"""An erased row is gone from a folder of matches, as a query and as others' match, and stays gone."""

import pandas as pd
import pytest

SECRET = "w1 w2 w3 secret"


@pytest.fixture
def posts(tmp_path):
    """Each of the four has all others among its three matches."""
    rows = pd.DataFrame(
        {"id": [1, 2, 3, 4], "user": list("abab"), "text": ["w1 w2 w3", SECRET, "w1 w2", "w1 w2 w3 w4"]}
    )
    rows.to_parquet(tmp_path / "posts.parquet")
    return rows


@pytest.fixture
def match(cli, toy, posts, tmp_path):
    def match(*flags, key=("--id", "id")):
        places = "--input", tmp_path / "posts.parquet", "--output", tmp_path / "out", "--model", toy.model
        assert cli("match", *places, *key, "--keep", "user", "--keep-texts", "--overwrite", *flags).code == 0
        return pd.read_parquet(tmp_path / "out")

    return match


@pytest.fixture
def erase(cli, save, tmp_path):
    return lambda column, value: cli(
        "delete", tmp_path / "out", "--column", column, "--values", save("gone.txt", f"{value}\n")
    )


def pairs(rows):
    return set(zip(rows.text, rows.match_text, strict=True))


@pytest.mark.parametrize(
    ("column", "value", "key", "flags"),
    [
        ("id", 2, ("--id", "id"), ()),
        ("text", SECRET, ("--id", "id"), ()),
        ("user", "b", ("--id", "id"), ()),
        ("user", "b", ("--id", "id"), ("--partition-by", "user")),
        ("user", "b", (), ()),
    ],
)
def test_a_corpus_that_searched_itself(match, erase, cli, posts, tmp_path, column, value, key, flags):
    assert len(match(*flags, key=key)) == 12
    staying = posts.text[posts[column] != value]
    expected = {(one, other) for one in staying for other in staying if one != other}
    assert erase(column, value).summary["deleted_rows"] == 12 - len(expected)
    left = pd.read_parquet(tmp_path / "out")
    assert pairs(left) == expected
    assert cli("inspect", tmp_path / "out").summary["counts"]["rows_in"] == (left["rank"] == 1).sum()

    again = match(*flags, key=key)
    assert pairs(again) == expected and again["rank"].max() == len(staying) - 1
    assert not any(b"secret" in file.read_bytes() for file in (tmp_path / "out").rglob("*.*"))


def test_an_erased_users_new_rows_are_nobodys_match(match, erase, posts, tmp_path):
    match()
    assert erase("user", "b").code == 0
    posts.loc[4] = [5, "b", "w1 w2 w3"]
    posts.to_parquet(tmp_path / "posts.parquet")
    assert set(match().match_id) == {1, 3}


def test_a_row_with_no_match_of_its_own_is_erased_as_a_match(match, erase, tmp_path):
    best = match("--top", 1).set_index("id").match_id
    assert best[1] == 4 and best[3] == 1
    assert erase("match_id", 4).code == 0  # This chooses pairs, so the row 4 stays as a query.
    left = pd.read_parquet(tmp_path / "out")
    assert 4 in set(left.id) and 1 in set(left.match_id) - set(left.id)
    assert erase("id", 1).code == 0
    assert 1 not in set(pd.read_parquet(tmp_path / "out").match_id)


def test_the_keys_of_another_corpus_are_apart_from_the_inputs(match, erase, posts, tmp_path):
    posts.to_parquet(tmp_path / "other.parquet")
    flags = "--against", tmp_path / "other.parquet", "--top", 1
    match(*flags)
    assert erase("id", 1).summary["deleted_rows"] == erase("match_id", 4).summary["deleted_rows"] == 1
    again = match(*flags)
    assert dict(zip(again.id, again.match_id, strict=True)) == {2: 2, 3: 3, 4: 1}


def test_a_row_number_is_no_key_to_erase_by(match, erase):
    match(key=())
    assert erase("match_id", 1).refused("only a position", "--id")


def test_a_row_whose_kept_columns_are_gone_is_erased_as_a_match(match, erase, posts, tmp_path):
    posts.assign(user=list("abcd")).to_parquet(tmp_path / "posts.parquet")
    best = match("--top", 1).set_index("id").match_id
    assert best[1] == 4 and best[3] == 1
    assert erase("user", "d").code == 0  # That takes the one line which says that the row 1 is a's.
    assert 1 in set(pd.read_parquet(tmp_path / "out").match_id)
    assert erase("user", "a").code == 0
    assert 1 not in set(pd.read_parquet(tmp_path / "out").match_id)
    assert erase("user", "a").summary["status"] == "up to date"


@pytest.mark.parametrize(
    ("column", "first", "then", "phrase"),
    [
        (
            "match_id",
            "--id id --against OTHER",
            "--id id --against OTHER --against-id user",
            "--against-id id",
        ),
        ("match_id", "--id id --against OTHER", "--against OTHER", "--against-id id"),
        ("match_id", "--id id", "--id user", "--id id"),
        ("id", "--id id", "--id id --against OTHER", "searched itself"),
    ],
)
def test_a_run_that_would_bring_erased_rows_back_is_refused(
    cli, toy, erase, posts, tmp_path, column, first, then, phrase
):
    def run(flags):
        places = "--input", tmp_path / "posts.parquet", "--output", tmp_path / "out", "--model", toy.model
        given = (tmp_path / "posts.parquet" if flag == "OTHER" else flag for flag in flags.split())
        return cli("match", *places, "--overwrite", *given)

    assert run(then).code == run(first).code == erase(column, 2).code == 0
    assert run(then).refused(phrase, "new folder")
    assert run(first).code == 0 and 2 not in set(pd.read_parquet(tmp_path / "out").match_id)
