"""The affine transforms of word vectors.

`scale` standardises each coordinate, `pca` rotates to the principal axes, `ica` whitens and rotates to
independent components, and `zipf` whitens with each word weighted by its frequency.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.progress import log
from sparkpool.stats.blocks import SharedMatrix
from sparkpool.stats.ica import find_rotation
from sparkpool.stats.moments import Moments, with_fixed_signs


@dataclass(frozen=True, eq=False)
class Transform:
    """The map from x to (x - centre) @ matrix."""

    centre: np.ndarray  # (dim,)
    matrix: np.ndarray | None = None  # (dim, dimensions); None stands for the identity
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def dimensions(self) -> int:
        return len(self.centre) if self.matrix is None else self.matrix.shape[1]

    @property
    def facts(self) -> dict[str, Any]:
        return {"dimensions": self.dimensions, **self.details}

    def apply(self, block: np.ndarray) -> np.ndarray:
        """Transform (rows, dim) to float64 (rows, dimensions)."""
        centred = block - self.centre
        return centred if self.matrix is None else centred @ self.matrix


def fit_transform(
    kind: str | None,
    matrix: SharedMatrix,
    *,
    dimensions: int | None = None,
    frequencies: np.ndarray | None = None,
    seed: int = 0,
    ica_rounds: int = 100,
    ica_tolerance: float = 1e-4,
) -> Transform:
    """Fit the transform called `kind`, or return the identity for None.

    Only zipf uses `frequencies`, one for each row. docs/methods.md gives the rules for signs and order.
    """
    dim = matrix.shape[1]
    if kind is None:
        return Transform(np.zeros(dim))
    if dimensions and dimensions > dim:
        raise SparkpoolError(
            f"Cannot keep {dimensions} dimensions: the vectors have {dim}. "
            f"Set --dimensions to {dim} or fewer."
        )
    moments = (
        matrix.fold(Moments.of, "Weighing the vectors", frequencies) if kind == "zipf" else matrix.moments
    )
    if kind == "scale":
        varying = moments.varying_coordinates()
        _check_directions(kind, int(varying.sum()), dim)
        return Transform(
            moments.mean, np.eye(dim)[:, varying] / np.sqrt(np.diag(moments.covariance)[varying])
        )

    variances, axes = moments.principal_axes()
    _check_directions(kind, len(variances), dimensions or dim)
    details = {"variance_kept": float(variances[:dimensions].sum() / variances.sum())}
    variances, axes = variances[:dimensions], axes[:, :dimensions]
    if kind == "pca":
        return Transform(moments.mean, np.ascontiguousarray(axes), details)
    whitening = axes / np.sqrt(variances)
    if kind == "zipf":
        return Transform(moments.mean, whitening, details)

    rotation, progress = find_rotation(matrix, whitening, seed, ica_rounds, ica_tolerance)
    # Order the sources by the variance that each explains.
    order = np.argsort(-(variances @ rotation**2), kind="stable")
    return Transform(moments.mean, with_fixed_signs(whitening @ rotation[:, order]), details | progress)


def _check_directions(kind: str, found: int, wanted: int) -> None:
    """Refuse vectors that do not vary, and warn if they vary in fewer directions than were asked for."""
    vectors = "The vectors of the counted words" if kind == "zipf" else "The vectors"
    if not found:
        raise SparkpoolError(f"{vectors} are all the same, so {kind} cannot be fitted. Give more words.")
    if found < wanted:
        log.warning(f"{vectors} vary in only {found} directions, so {kind} keeps {found}, not {wanted}.")
