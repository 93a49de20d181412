"""What `--bits 8` costs on AG News: the cosine to the exact features, and a classifier's accuracy."""

import shutil
import sys
from pathlib import Path

from benchmarks.reproduce import data
from benchmarks.reproduce.teaching import TEACHER
from benchmarks.speed.track import Track
from benchmarks.workspace import Workspace, command
from sparkpool import read_features
from sparkpool.pairs.pairing import cosines


def loss(track: Track) -> None:
    work = track.work
    if work.data is None:
        print("The loss from --bits 8 is left out, as it needs --data.", file=sys.stderr)
        return
    train, test = (
        work.made(f"ag-{split}.parquet", data.topics(work.data, "AG News", split).to_parquet)
        for split in ("train", "test")
    )
    taught = ("--teacher", TEACHER, "--teacher-rows", 5000, "--input", train)
    models = {
        "`sif`": work.model("sif", "--input", train, name="ag-sif"),
        "A taught table": work.made_by_this_code(
            "taught", lambda path: command("fit", *taught, "--model", path)
        ),
    }
    for name, model in models.items():
        track.clear()
        accuracies = [_accuracy(work, model, train, test, bits) for bits in (32, 8)]
        exact, rounded = (read_features(work.output / f"test-{bits}")[0] for bits in (32, 8))
        work.record({f"loss {name}": [float(cosines(exact, rounded).mean(dtype=float)), *accuracies]})
    shutil.rmtree(work.output)


def _accuracy(work: Workspace, model: Path, train: Path, test: Path, bits: int) -> float:
    known, unseen, predictor = (work.output / f"{name}-{bits}" for name in ("train", "test", "predictor"))
    for corpus, features in ((train, known), (test, unseen)):
        command("encode", "--model", model, "--input", corpus, "--output", features, "--bits", bits)
    command("train", "--features", known, "--label", "label", "--predictor", predictor)
    return command("evaluate", "--predictor", predictor, "--features", unseen)["accuracy"]
