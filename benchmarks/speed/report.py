"""The recorded seconds as tables and a chart. What was not measured is left out."""

from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.reproduce.lab import markdown
from benchmarks.speed.commands import POSTS, SIZES
from benchmarks.speed.growth import GROWING, GROWTH_ROWS
from benchmarks.speed.predicting import BATCH_ROWS, SINGLE_ROWS, WHOLE_ROWS

Results = dict[str, Any]

_RELEASE = "Release 0.2.0"
_WORDS = {"long": "", "fresh": ", fresh words", "cyrillic": ", Cyrillic"}
_SPARK_WAYS = {"udf": "`encode_udf`", "dataframe": "`encode(df)`"}
_MOST_TEXTS, _MOST_POSTS = f"{SIZES[-1]} texts", f"{POSTS[-1]} posts"
_AFTER_START = "posts, start-up aside"
# The work and its peer, in words; then their names and their race in the results.
_ROWS = [
    *((f"`encode`, {n:,} texts", "model2vec", "embedded", "model2vec", f"{n} texts") for n in SIZES),
    (f"`encode`, {SIZES[-1]:,} texts", _RELEASE, "embedded", "release", _MOST_TEXTS),
    ("The same with `--bits 8`", f"{_RELEASE}, float32", "8 bits", "release", _MOST_TEXTS),
    ("The same with `--bits 8`", "float32", "8 bits", "embedded", _MOST_TEXTS),
    (f"`spark-submit`, {POSTS[-1]:,} posts", "MLlib", "spark", "mllib", _MOST_POSTS),
    ("The same, start-up aside", _RELEASE, "spark", "release", _AFTER_START),
    *(
        (f"Warm, `encode`{_WORDS[kind]}", "MLlib", "spark", "mllib", f"{kind} warm")
        for kind in ("long", "cyrillic")
    ),
    *(
        (f"Warm, {title} and Spark's writer", peer_title, ours, peer, "long warm")
        for peer, peer_title in (("ready", "A UDF of ready floats"), ("mllib", "MLlib"))
        for ours, title in _SPARK_WAYS.items()
    ),
    (f"`predict`, {WHOLE_ROWS:,} texts", _RELEASE, "embedded", "release", "predict"),
    *(
        (f"`Predictor.predict`, {title}", peer_title, "embedded", peer, race)
        for race, title in (("batch", f"{BATCH_ROWS:,} texts"), ("single", f"{SINGLE_ROWS:,} calls of one"))
        for peer, peer_title in (("fasttext", "fastText"), ("release", _RELEASE))
    ),
    *(
        (f"`Encoder.encode`{title}{_WORDS[kind]}", peer_title, ours, peer, f"{kind} core")
        for title, peer_title, ours, peer in (
            ("", "model2vec", "encoder", "model2vec"),
            (" and `tfidf`", "Dense alone", "tfidf", "encoder"),
        )
        for kind in ("long", "fresh")
    ),
]


def _table(header: list[str], rows: list[list[str]]) -> str:
    return markdown(header, rows) + "\n" if rows else ""


def _times(results: Results) -> str:
    rows, results = [], dict(results)
    for name in ("spark", "release"):
        with suppress(KeyError):
            start, whole = (median(results[f"{name} {n} posts"]) for n in (POSTS[0], POSTS[-1]))
            results[f"{name} {_AFTER_START}"] = [whole - start]
    for work, beside, ours, peer, race in _ROWS:
        with suppress(KeyError):
            own, theirs = (median(results[f"{name} {race}"]) for name in (ours, peer))
            rows.append([work, f"{own:.2f}", beside, f"{theirs:.2f}", f"{own / theirs:.2f}"])
    return _table(["Work", "Seconds", "Beside", "Its seconds", "Ratio"], rows)


def _growth(results: Results) -> str:
    races = {f"`{name}`": [f"{name} {n} rows" for n in GROWTH_ROWS] for name in GROWING}
    races["`encode` on Spark"], rows = [f"spark {n} posts" for n in POSTS], []
    for title, keys in races.items():
        with suppress(KeyError):
            start, tenth, whole = (median(results[key]) for key in keys)
            less, more = (results[f"{key} PSS"] / 1e9 for key in keys[1:])
            seconds = f"{start:.1f}, {tenth:.1f}, {whole:.1f}", f"{(whole - start) / (tenth - start):.1f}"
            rows.append([title, *seconds, f"{less:.2f}, {more:.2f}", f"{more / less:.2f}"])
    return _table(["Command", "Seconds", "Growth, start-up aside", "PSS, GB", "Growth"], rows)


def _sizes(results: Results) -> str:
    predictors = [
        [title, f"{found[0] / 1e6:.1f}", f"{found[1]:.4f}"]
        for name, title in (("embedded", "sparkpool"), ("release", _RELEASE))
        if (found := results.get(f"{name} predictor"))
    ]
    losses = [
        [name.removeprefix("loss "), f"{found[0]:.6f}", f"{found[1]:.4f}", f"{found[2]:.4f}"]
        for name, found in results.items()
        if name.startswith("loss ")
    ]
    share = "8 bits bytes" in results and results["8 bits bytes"] / results["embedded bytes"]
    return (
        _table(["A default predictor of", "MB", "Accuracy"], predictors)
        + _table(["With `--bits 8`", "Mean cosine", "Accuracy, exact", "Accuracy, rounded"], losses)
        + (f"With `--bits 8` the files take {share:.3f} of the bytes.\n" if share else "")
    )


def tables(results: Results) -> str:
    return _times(results) + _growth(results) + _sizes(results)


def draw(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    lines = {
        "embedded": ("sparkpool", "#e25a1c", "o-"),
        "spark": ("sparkpool through spark-submit", "#e25a1c", "s--"),
        "model2vec": ("model2vec in a process pool", "#666666", "o-"),
        "mllib": ("MLlib", "#666666", "D"),
    }
    panels = {
        "texts": (SIZES, "Texts of 39 words, MiniLM"),
        "posts": (POSTS, "Posts of 90 words, 300 dimensions"),
    }
    figure = Figure(figsize=(9, 3.8), layout="constrained")
    both = figure.subplots(1, 2, sharey=True)
    for axes, (kind, (sizes, title)) in zip(both, panels.items(), strict=True):
        for name, (label, colour, style) in lines.items():
            seconds = {
                rows: median(found) for rows in sizes if (found := results.get(f"{name} {rows} {kind}"))
            }
            if seconds:
                axes.loglog(list(seconds), list(seconds.values()), style, color=colour, label=label)
        axes.set(title=title, xlabel="rows")
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(alpha=0.3)
        if axes.lines:
            axes.legend(loc="upper left", frameon=False)
    both[0].set_ylabel("seconds for a whole command")
    figure.savefig(file, dpi=110)
