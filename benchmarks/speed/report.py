"""The recorded seconds as tables and a chart. What was not measured is left out."""

from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.speed.commands import POSTS, SIZES
from benchmarks.speed.predicting import BATCH_ROWS, SINGLE_ROWS, WHOLE_ROWS

Results = dict[str, Any]

_WORDS = {"long": "", "fresh": ", fresh words", "cyrillic": ", Cyrillic"}
_ENGINES = {"embedded": "Embedded", "spark": "Spark"}
# The work and its peer, in words; then their names and their race in the results.
_ROWS = [
    *((f"`encode`, {n:,} texts", "model2vec", "embedded", "model2vec", f"{n} texts") for n in SIZES),
    (f"`encode`, {SIZES[-1]:,} texts", "Release 0.2.0", "embedded", "release", f"{SIZES[-1]} texts"),
    ("The same with `--bits 8`", "float32", "8 bits", "embedded", f"{SIZES[-1]} texts"),
    (f"`encode` on Spark, {SIZES[0]:,} texts", "An idle job", "spark", "idle", f"{SIZES[0]} texts"),
    (f"`encode` on Spark, {POSTS[-1]:,} posts", "MLlib", "spark", "mllib", f"{POSTS[-1]} posts"),
    *(
        (f"`encode` on Spark, {n:,} posts", "Release 0.2.0", "spark", "release on spark", f"{n} posts")
        for n in (POSTS[0], POSTS[-1])
    ),
    ("`fit` of `ica+ggd-fv`", "Release 0.1.0", "embedded", "first release", "fit"),
    *(
        (f"Warm on Spark{words}", title, "spark", peer, f"{kind} warm")
        for peer, title in (("mllib", "MLlib"), ("floor", "The floor"))
        for kind, words in _WORDS.items()
    ),
    ("Warm on Spark, `sif`", "`mean`", "sif", "spark", "long warm"),
    *(
        (f"Warm on Spark, {title} and Spark's writer", peer_title, ours, peer, "udfs")
        for ours, title in (("udf", "`encode_udf`"), ("dataframe", "`encode(df)`"))
        for peer, peer_title in (("ready", "A UDF of ready floats"), ("mllib", "MLlib"))
    ),
    (f"`predict`, {WHOLE_ROWS:,} texts", "Release 0.2.0", "embedded", "release", "predict"),
    *(
        (f"`Predictor.predict`, {title}", peer_title, "embedded", peer, race)
        for race, title in (("batch", f"{BATCH_ROWS:,} texts"), ("single", f"{SINGLE_ROWS:,} calls of one"))
        for peer, peer_title in (("fasttext", "fastText"), ("release", "Release 0.2.0"))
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
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
    return "\n".join(lines) + "\n\n" if rows else ""


def tables(results: Results) -> str:
    times = []
    for work, beside, ours, peer, race in _ROWS:
        if f"{ours} {race}" in results:
            own, theirs = (median(results[f"{name} {race}"]) for name in (ours, peer))
            times.append([work, f"{own:.2f}", beside, f"{theirs:.2f}", f"{theirs / own:.2f}x"])
    growth = []
    for engine, title in _ENGINES.items():
        if f"{engine} {POSTS[-1]} posts" in results:
            start, tenth, whole = (median(results[f"{engine} {rows} posts"]) for rows in POSTS)
            less, more = (results[f"{engine} {rows} posts PSS"] / 1e9 for rows in POSTS[1:])
            seconds = f"{start:.1f}, {tenth:.1f}, {whole:.1f}", f"{(whole - start) / (tenth - start):.1f}x"
            growth.append([title, *seconds, f"{less:.2f}, {more:.2f}", f"{more / less:.2f}x"])
    losses = [
        [name.removeprefix("loss "), f"{found[0]:.6f}", f"{found[1]:.4f}", f"{found[2]:.4f}"]
        for name, found in results.items()
        if name.startswith("loss ")
    ]
    share = "8 bits bytes" in results and results["8 bits bytes"] / results["embedded bytes"]
    sizes = [results.get(f"{name} predictor bytes", 0) / 1e6 for name in ("embedded", "release")]
    return (
        _table(["Work", "Seconds", "Beside", "Its seconds", "Our speed"], times)
        + _table(["Engine", "Seconds", "Growth, start-up aside", "PSS, GB", "Growth"], growth)
        + _table(["With `--bits 8`", "Mean cosine", "Accuracy, exact", "Accuracy, rounded"], losses)
        + (f"With `--bits 8` the files take {share:.3f} of the bytes.\n" if share else "")
        + (
            "A predictor takes {:.1f} MB, and release 0.2.0's {:.1f} MB.\n".format(*sizes)
            if all(sizes)
            else ""
        )
    )


def draw(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    lines = {
        "embedded": ("sparkpool", "#e25a1c", "o-"),
        "spark": ("sparkpool on Spark", "#e25a1c", "s--"),
        "model2vec": ("model2vec in a process pool", "#666666", "o-"),
        "idle": ("a PySpark job that does nothing", "#666666", "s"),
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
