"""A plot of the shape parameter that `ggd-fv` fits for each coordinate."""

import io
from collections.abc import Mapping, Sequence


def draw_shapes(shapes: Mapping[str, Sequence[float]]) -> bytes:
    """A PNG file, with a set of points for each named model."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, values in shapes.items():
        axes.plot(range(1, len(values) + 1), values, ".", markersize=4, label=name)
    for level, name in ((1, "Laplace"), (2, "Gaussian")):
        axes.axhline(level, color="grey", linewidth=0.8, linestyle="--")
        axes.text(1.01, level, name, color="grey", va="center", transform=axes.get_yaxis_transform())
    axes.set(xlabel="coordinate", ylabel="shape p")
    figure.legend(loc="outside upper center", ncols=len(shapes), frameon=False, markerscale=3)
    figure.savefig(content := io.BytesIO(), format="png", dpi=110)
    return content.getvalue()
