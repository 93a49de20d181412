import json
import shutil

import numpy as np
import pytest

from sparkpool import Encoder
from sparkpool.commands.fit import describe
from sparkpool.store import location
from tests.flags import overridden
from tests.tiny_teacher import save_teacher


@pytest.fixture
def fit(cli, toy, tmp_path):
    return lambda *flags: cli(
        "fit", *overridden(("--vectors", toy.vectors, "--model", tmp_path / "model"), *flags)
    )


def test_idf_counts_just_the_chosen_rows_of_the_files(fit, toy, tmp_path):
    (tmp_path / "in.csv").write_text("split,text\ntrain,w1 w1 w2\ntest,w2\ntrain,w1\ntrain,\n")
    summary = fit("--method", "idf", "--input", tmp_path / "in.csv", "--where", "split = 'train'").summary
    assert summary["fitted"]["corpus"] == {"texts": 3, "tokens": 4, "known_tokens": 4}
    expected = [
        (np.log(4 / (1 + texts)) + 1) * toy.table[word] for word, texts in (("w1", 2), ("w2", 1), ("w3", 0))
    ]
    np.testing.assert_allclose(
        Encoder.load(tmp_path / "model").encode(["w1", "w2", "w3"]), expected, atol=1e-5
    )


def test_a_model_never_changes_without_overwrite(fit, cli, toy, tmp_path):
    corpus = tmp_path / "in.txt"
    corpus.write_text("\n".join(toy.texts(50)))
    first = fit("--input", corpus).summary
    assert (first["status"], first["method"], first["width"]) == ("written", "sif", 8)
    assert (
        fit("--input", corpus, "--method", "SIF+mean", "--remove-components", 1).summary["status"]
        == "up to date"
    )
    assert fit("--input", corpus, "--sif-a", 0.1).refused("settings (sif_a)", "--overwrite")
    corpus.write_text("\n".join(toy.texts(60)))
    assert fit("--input", corpus).refused("other inputs")
    assert cli("inspect", tmp_path / "model").summary["fingerprint"] == first["fingerprint"]
    assert fit("--input", corpus, "--overwrite").summary["fingerprint"] != first["fingerprint"]


def test_mistakes_name_their_cause_and_leave_no_model(fit, toy, tmp_path):
    (tmp_path / "few.txt").write_text("w1\nw2\n")
    (tmp_path / "nan.txt").write_text("a 1 2\nb nan 3\n")
    assert fit().refused("sif needs word frequencies", "--input")
    assert fit("--method", "icaa").refused("Did you mean 'ica'")
    assert fit("--input", tmp_path / "few.txt").refused("20 or more texts", "--remove-components 0")
    assert fit("--counts", tmp_path / "absent", "--remove-components", 0).refused("absent", "--counts")
    assert fit("--method", "mean", "--vectors", tmp_path / "absent").refused("absent")
    assert fit("--method", "mean", "--vectors", tmp_path / "nan.txt").refused("nan.txt", "'b'")
    assert fit("--method", "pca", "--dimensions", "many").refused("--dimensions is 'many'")
    assert sorted(file.name for file in tmp_path.iterdir()) == ["few.txt", "nan.txt"]


def test_inspect_finds_damage_and_newer_formats(cli, toy, tmp_path):
    model = shutil.copytree(toy.model, tmp_path / "model")
    (table,) = model.glob("*.arrow")
    table.write_bytes(table.read_bytes()[::-1])
    assert cli("inspect", model).refused("damaged", "checksum")
    manifest = json.loads((model / "_manifest.json").read_text())
    (model / "_manifest.json").write_text(json.dumps({**manifest, "format_version": 99}))
    assert cli("inspect", model).refused("format 99", "Upgrade")
    assert cli("inspect", tmp_path / "absent").refused("absent")


def test_bad_rows_are_counted_in_the_summary(fit, save):
    corpus = save("in.jsonl", '{"text": "w1"}\n{"text": \n{"text": "w2"}\nnonsense\n')
    flags = "--method", "idf", "--input", corpus, "--bad-rows", "quarantine"
    summary = fit(*flags).summary
    assert (summary["fitted"]["corpus"]["texts"], summary["quarantined_rows"]) == (2, 2)
    assert "2 bad rows" in "".join(describe(summary))


def test_no_secret_of_a_uri_reaches_a_message_or_a_manifest(cli, toy, save, tmp_path, monkeypatch):
    local = location.storage_at("", "")
    monkeypatch.setattr("sparkpool.store.location.storage_at", lambda *_: local)  # a stand-in for a bucket
    bucket, flags = "s3://key:hunter2@bucket", ("--model", tmp_path / "model", "--remove-components", 0)
    vectors = "--vectors", f"{bucket}{toy.vectors}"
    refusal = cli("fit", *vectors, "--counts", f"{bucket}{save('counts', 'zebra 1')}", *flags)
    assert refusal.refused("No word counted in s3://bucket") and "hunter2" not in refusal.err
    corpus, teacher = save("in.txt", "\n".join(toy.texts(150))), save_teacher(tmp_path / "teacher")
    done = cli("fit", *vectors, "--teacher", f"{bucket}{teacher}", "--input", corpus, *flags)
    assert done.summary["status"] == "written"
    assert "hunter2" not in done.out + done.err + (tmp_path / "model/_manifest.json").read_text()
