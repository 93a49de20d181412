"""The speed benchmark's seconds as tables and a chart."""

from pathlib import Path
from typing import Any

_CORPORA = {"short": "39 words", "long": "90 words", "fresh": "90, fresh words", "cyrillic": "90, Cyrillic"}
_ROUTES = {
    "mean": "sparkpool `mean`",
    "sif": "sparkpool `sif`",
    "ica+ggd-fv": "sparkpool `ica+ggd-fv`",
    "dataframe": "`encode(df)`, Spark's writer",
    "mllib": "MLlib `Word2VecModel`",
    "pandas": "pandas UDF, NumPy per text",
    "floor": "the floor, no Spark",
}
# Our work, what it stands beside, and the ratio that the project sets itself.
_RATIOS = [
    ("mean", "mllib", 6),
    ("sif", "mllib", 6),
    ("mean", "pandas", 12),
    ("sif", "pandas", 12),
    ("mean", "floor", 0.5),
    ("ica+ggd-fv", "mean", 0.45),
    ("dataframe", "mllib", 1.5),
    ("encoder", "model2vec", 2.5),
]
_NAMES = {**_ROUTES, "encoder": "`Encoder.encode`, MiniLM", "model2vec": "model2vec"}

Results = dict[str, Any]


def _rate(results: Results, name: str, kind: str) -> float | None:
    """Thousands of texts a second."""
    if f"{name} {kind}" not in results:
        return None
    rows = results["rows"] if name in _ROUTES else results["one core rows"]
    return rows * (results["cores"] if name == "floor" else 1) / results[f"{name} {kind}"] / 1000


def _table(header: list[str], rows: list[list[str]]) -> str:
    filled = [row for row in rows if any(row[1:])]
    lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *filled))
    return "\n".join(lines) + "\n\n" if filled else ""


def tables(results: Results) -> str:
    def cell(name: str, kind: str, beside: str | None = None) -> str:
        ours, theirs = _rate(results, name, kind), _rate(results, beside, kind) if beside else 1
        return "" if not (ours and theirs) else f"{ours / theirs:.2f}x" if beside else f"{ours:.1f}"

    def seconds(key: str) -> str:
        return f"{results[key]:.1f}" if key in results else ""

    def against(title: str, ours: str, theirs: str) -> list[str]:
        ratio = f"{results[ours] / results[theirs]:.2f}x" if ours in results else ""
        return [title, seconds(ours), seconds(theirs), ratio]

    corpora = list(_CORPORA.values())
    rates = [[title, *(cell(name, kind) for kind in _CORPORA)] for name, title in _NAMES.items()]
    ratios = [
        [f"{_NAMES[a]} / {_NAMES[b]}", *cells, f"{target}x"]
        for a, b, target in _RATIOS
        if any(cells := [cell(a, kind, b) for kind in _CORPORA])
    ]
    whole = [[_NAMES[n], *(seconds(f"{n} {kind} command") for kind in ("short", "long"))] for n in _ROUTES]
    fits = [
        against("`sif`, beside `encode` of the corpus", "fit sif yahoo", "encode sif yahoo"),
        against("The same as whole commands", "fit sif command", "encode sif command"),
        against(f"`ica`, {results.get('ica rounds')} rounds, beside `FastICA`", "fit ica", "FastICA"),
    ]
    return (
        _table(["Thousands of texts a second, warm", *corpora], rates)
        + _table(["Ratio of rates", *corpora, "Target"], ratios)
        + _table(["Whole command, seconds", *corpora[:2]], whole)
        + _table(["Fitting", "Seconds", "Peer's seconds", "Ratio of times"], fits)
    )


def draw(results: Results, file: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("short", "long"), strict=True):
        names = [name for name in reversed(_ROUTES) if name != "floor"]
        rates = [_rate(results, name, kind) or 0 for name in names]
        colours = ["#999999" if name in ("mllib", "pandas") else "#e25a1c" for name in names]
        bars = axes.barh([_ROUTES[name].replace("`", "") for name in names], rates, color=colours)
        axes.bar_label(bars, [f"{rate:.0f}" if rate else "not run" for rate in rates], padding=3)
        axes.set(title=_CORPORA[kind], xlabel="thousands of texts a second")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.12)
    figure.savefig(file, dpi=110)
