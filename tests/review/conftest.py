import pytest

from tests.topics import make_model


@pytest.fixture(scope="package")
def model(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def train(tmp_path, model, cli, monkeypatch):
    """Saves the rows, and trains the predictor p on them. Paths are in the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def train(rows, *flags, file="posts.csv", overwrite=True):
        if rows is not None:
            rows.to_csv(file, index=False) if file.endswith(".csv") else rows.to_parquet(file)
        places = ("--input", file, "--predictor", "p", "--model", model.location)
        return cli("train", *places, "--label", "label", *flags, *["--overwrite"] * overwrite)

    return train
