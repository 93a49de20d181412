"""A month of a nightly pipeline, with features by day and a stream of scores."""

import gzip
import json

import pandas as pd
import pyarrow.parquet as pq

from sparkpool import Predictor, read_features
from tests.feeds import check_folder, drop, text_of

PERSON = "zelda"


def decoded(file):
    if file.suffix == ".parquet":
        return str(pq.read_table(file).to_pylist())
    return (gzip.decompress if file.suffix == ".gz" else bytes)(file.read_bytes()).decode()


def test_a_month(cli, toy, tmp_path, save):
    inbox, days, scores = tmp_path / "in", tmp_path / "kept/days", tmp_path / "kept/scores"
    for label in range(3):
        drop(tmp_path / f"labelled/{label}.csv", range(30 * label, 30 * label + 30), label=label)
    features = tmp_path / "features"
    assert (
        cli("encode", "--model", toy.model, "--input", tmp_path / "labelled", "--output", features).code == 0
    )
    training = "--features", features, "--label", "label", "--c", 1
    assert cli("train", *training, "--predictor", tmp_path / "predictor").code == 0
    predictor = Predictor.load(tmp_path / "predictor")
    reading = "--input", inbox, "--id", "id", "--add-columns", "--bad-rows", "quarantine"
    by_day = "--model", toy.model, "--output", days, "--partition-by", "day", "--changed-only"
    featured, scored, erased = {}, set(), set()  # featured: day -> ids

    def night(*flags):
        assert cli("encode", *by_day, *reading, *flags).code == 0
        assert (
            cli("stream", "--predictor", predictor.location, "--output", scores, "--once", *reading).code == 0
        )
        check()

    def check():
        check_folder(toy, days, {id for ids in featured.values() for id in ids} - erased)
        found = pd.read_parquet(scores)
        assert sorted(found.id.astype(int)) == sorted(scored - erased)
        assert list(found.prediction) == list(predictor.predict([text_of(int(id)) for id in found.id]))

    for day in range(1, 31):
        ids, own, more = range(day * 100, day * 100 + 5), day * 100 + 9, {"lang": "en"} if day >= 15 else {}
        drop(inbox / f"day={day}/a.csv", ids, user="ann", **more)
        if day in (2, 12, 19, 27):
            with drop(inbox / f"day={day}/b.csv", [own], user=PERSON).open("a") as file:
                file.write(f"1,{PERSON} wrote this,{PERSON},too many cells\n")
            ids = [*ids, own]
            erased |= {own} if day > 20 else set()
        featured[day] = ids
        scored.update(ids)
        if day == 10:  # day 9 comes again with other rows; a stream takes them under a new name
            (inbox / "day=9/a.csv").unlink()
            drop(inbox / "day=9/again.csv", [950, 951], user="bob")
            featured[9] = [950, 951]
            scored.update(featured[9])
            assert cli("encode", *by_day, *reading).code == 3
            night("--allow-shrink")
        if day % 3 == 0 or day == 20:  # some nights are missed, and caught up with
            night()
        if day == 20:
            assert any(PERSON in decoded(file) for file in days.parent.rglob("*.parquet"))
            for folder in (days, scores):
                gone = cli("delete", folder, "--column", "user", "--values", save("who.txt", PERSON)).summary
                assert gone["deleted_rows"] == 3
            erased |= {209, 1209, 1909}
            check()
        if day == 24:
            week = save("week.txt", "\n".join(map(str, range(1, 8))))
            assert cli("delete", days, "--column", "day", "--values", week).summary["deleted_rows"] == 35
            featured = {day: ids for day, ids in featured.items() if day > 7}
            assert cli("compact", scores).code == 0
            check()

    columns = read_features(days)[1]
    with_lang = (columns.day.astype(int) >= 15).tolist()
    assert [lang == "en" for lang in columns.lang.fillna("")] == with_lang
    files = [file for file in days.parent.rglob("*") if file.is_file()]
    assert not [file for file in files if PERSON in decoded(file) or PERSON in str(file)]
    assert json.loads((scores / "_manifest.json").read_text())["kind"] == "predictions"
