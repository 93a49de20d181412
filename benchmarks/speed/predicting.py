"""A default predictor of AG News' four classes, beside that of the last release and beside fastText.

Each side trains its own predictor. Every timing is a process of its own that meets each text once, so no
cache has seen the texts before.
"""

import json
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.classifying_peers import fit_fasttext, split_texts
from benchmarks.labelled_sets import load_set
from benchmarks.speed.commands import race_commands
from benchmarks.speed.track import Track
from benchmarks.workspace import COMMAND, LAST_RELEASE, Workspace

WHOLE_ROWS, BATCH_ROWS, SINGLE_ROWS = 1_000_000, 100_000, 2000
_TIMER = Path(__file__).with_name("timed_predictions.py")


def predicting(track: Track) -> None:
    work = track.work
    if work.data is None:
        print("The predictors' timings are left out: they need --data.", file=sys.stderr)
        return
    task = load_set(work.data, "AG News")
    prefixes = {"embedded": [], "release": work.release(LAST_RELEASE)}
    predictors = {
        "embedded": default_predictor(work),
        "release": work.made("release-predictor", partial(_train, work, prefixes["release"])),
    }
    test = work.made("ag-news-test.parquet", task.test.to_parquet)
    for name, folder in predictors.items():
        line = [*prefixes[name], *COMMAND, "evaluate", "--predictor", folder, "--input", test, "--json"]
        accuracy = json.loads(subprocess.check_output(list(map(str, line))))["accuracy"]
        work.record({f"{name} predictor": [sum(file.stat().st_size for file in folder.iterdir()), accuracy]})

    flags = ["--input", track.corpus("short", WHOLE_ROWS), "--output", work.output]
    lines = {
        name: [*prefixes[name], *COMMAND, "predict", "--predictor", predictors[name], *flags]
        for name in prefixes
    }
    race_commands(track, "predict", lines)

    corpus = track.corpus("short", BATCH_ROWS)
    split = work.made(f"split-{corpus.name}", partial(_write_split, corpus))
    rows = task.train.assign(text=split_texts(task.train["text"]))
    theirs = work.made("fasttext.bin", lambda file: fit_fasttext(rows, 5, 0.1).save_model(str(file)))
    timers = {name: [*prefixes[name], sys.executable, _TIMER, predictors[name], corpus] for name in prefixes}
    timers["fasttext"] = [sys.executable, _TIMER, theirs, split]
    for title, sizes in {"batch": (BATCH_ROWS, BATCH_ROWS), "single": (SINGLE_ROWS, 1)}.items():
        track.race(title, {name: partial(_printed_seconds, [*line, *sizes]) for name, line in timers.items()})


def default_predictor(work: Workspace) -> Path:
    return work.made_by_this_code("predictor", partial(_train, work, []))


def _train(work: Workspace, prefix: Sequence[object], predictor: Path) -> None:
    corpus = work.made("ag-news.parquet", load_set(work.data, "AG News").train.to_parquet)
    line = [*prefix, *COMMAND, "train", "--input", corpus, "--label", "label", "--predictor", predictor]
    subprocess.run(list(map(str, line)), check=True, stdout=subprocess.DEVNULL)


def _write_split(corpus: Path, file: Path) -> None:
    rows = pq.read_table(corpus).to_pandas()
    rows.assign(text=split_texts(rows["text"])).to_parquet(file)


def _printed_seconds(line: Sequence[object], _: int) -> float:
    return float(subprocess.check_output(list(map(str, line))))
