"""Teaching, which is this package's word for distillation.

The embedding table is changed so that the sum of a text's rows points in the direction of a teacher's vector
for that text. There are three steps:

 1. A linear map projects the starting table into the teacher's space.
 2. Ridge regression corrects the rows that the texts use, with a penalty chosen on held-out texts.
 3. Gradient descent refines them for cosine similarity, and is kept if the held-out texts improve.
"""

import re
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.model.model import Model
from sparkpool.stats.solvers import raise_cosines, solve_ridge
from sparkpool.tokens.texts import as_texts

MIN_TEXTS = 100
_MAX_HELD_OUT = 1000
_PENALTIES = (512, 128, 32, 8, 2, 0.5)
_TASK_COLUMNS = 128  # Ridge regression treats each column separately, so tasks share out the columns.
_NEIGHBOURS = 10
_ROTATION_WEIGHT = 5
_SPLIT_ABOVE_CHARACTERS = 300
_SENTENCE = re.compile(r".{40,}?(?:[.!?\n](?=\s)|[。！？]|$)|.+", re.S)  # at least 40 characters each


@dataclass(frozen=True, eq=False)
class TaughtRows:
    """The result of teaching, from which any row of the taught table can be computed."""

    projection: np.ndarray  # (starting width, teacher's width): applied to the rows that no text used
    taught: np.ndarray  # (used, teacher's width): the new values of the rows that the texts used
    used: np.ndarray  # the indices of those rows, in order
    facts: dict[str, Any]  # for the manifest

    def rows_of(self, start: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """The taught rows at `indices`, given the starting table."""
        rows, is_used = start[indices] @ self.projection, np.isin(indices, self.used)
        rows[is_used] = self.taught[np.searchsorted(self.used, indices[is_used])]
        return rows


def check_enough(texts: int, having: str) -> None:
    if texts < MIN_TEXTS:
        raise SparkpoolError(
            f"Teaching needs {MIN_TEXTS} or more different texts {having}, and the corpus has {texts}. "
            "Give more texts, or fit with --vectors and no teacher."
        )


def teaching_parts(texts: list[str]) -> tuple[list[str], np.ndarray]:
    """The texts to teach with, and for each the index in `texts` that it comes from.

    Long texts are split into sentences, which gives more examples for the same cost. The held-out texts stay
    whole, like the texts that the model will encode.
    """
    held = held_out_count(len(texts))
    parts = [[text] for text in texts[:held]]
    for text in texts[held:]:
        cut = _SENTENCE.findall(text) if len(text) > _SPLIT_ABOVE_CHARACTERS else [text]
        parts.append(list(filter(None, map(str.strip, cut))))
    return list(chain.from_iterable(parts)), np.repeat(np.arange(len(texts)), list(map(len, parts)))


def held_out_count(texts: int) -> int:
    return min(max(texts // 10, 2 * _NEIGHBOURS), _MAX_HELD_OUT)


def teach(
    start: Model, texts: list[str], vectors: np.ndarray, held: int, engine: Engine, work: Path
) -> TaughtRows:
    """Fit the rows of `start` to `vectors`, float32 (texts, teacher's width).

    The first `held` texts are held out, to choose the penalty and to measure the result.
    """
    from scipy import sparse

    if not np.isfinite(vectors).all():
        raise SparkpoolError("The teacher gives vectors with NaN or infinity. Choose another --teacher.")
    counts, used = _token_counts(start, texts)
    sums = counts @ start.table[used]
    usable = sums.any(axis=1) & vectors.any(axis=1)
    check_enough(int(usable.sum()), "with a known word and a vector")
    counts, sums, targets = counts[usable], sums[usable], _unit(vectors[usable])
    if np.ptp(targets, axis=0).max() < 1e-6:
        raise SparkpoolError("The teacher's vectors all point the same way. Check the teacher or its column.")
    # Centre the targets, since a direction that all texts share does not tell them apart.
    targets = _unit(targets - targets.mean(axis=0, dtype=np.float64).astype(np.float32))
    held = max(int(usable[:held].sum()), held_out_count(0))

    projection = _fit_projection(_unit(sums[held:]), targets[held:])
    lengths = np.linalg.norm(sums := sums @ projection, axis=1)
    typical, before = np.median(lengths), _unit(sums)
    projection /= typical
    # Divide each text's counts by the length of its sum, so that long and short texts weigh the same.
    design = sparse.diags_array(typical / np.maximum(lengths, typical / 100)) @ counts
    sparse.save_npz(work / "design.npz", design.tocsr(), compressed=False)
    np.save(work / "residuals.npy", targets - before)
    problem = engine.share(work / "design.npz"), engine.share(work / "residuals.npy"), held
    strips = [slice(column, column + _TASK_COLUMNS) for column in range(0, targets.shape[1], _TASK_COLUMNS)]

    tried = np.concatenate(engine.map(strips, partial(_try_penalties, *problem), "Choosing the penalty"), 2)
    fits = [np.vdot(_unit(before[:held] + shifts), targets[:held]) for shifts in tried]
    penalty, projected = _PENALTIES[np.argmax(fits)], start.table[used] @ projection
    corrections = engine.map(strips, partial(_solve, *problem, penalty), "Teaching the embedding table")
    solved = projected + np.hstack(corrections)
    raise_cosines(counts[held:], refined := solved.copy(), projected, targets[held:], penalty / 2)

    def agreement(rows: np.ndarray) -> dict[str, float]:
        return _agreement(_unit(counts[:held] @ rows), targets[:held])

    rows = max(solved, refined, key=lambda rows: agreement(rows)["cosine"])
    facts = {"texts": len(targets) - held, "held_out": held, "penalty": penalty}
    return TaughtRows(
        projection, rows, used, facts | {"before": agreement(projected), "after": agreement(rows)}
    )


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return rows / np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def _token_counts(model: Model, texts: list[str]) -> tuple[Any, np.ndarray]:
    """A sparse matrix of token counts, (texts, used rows), and the indices of the used rows in the table."""
    from scipy import sparse

    tokens = model.tokenizer.tokenize(as_texts(texts))
    known = tokens.ids >= 0
    used, columns = np.unique(tokens.ids[known], return_inverse=True)
    rows = np.repeat(np.arange(len(texts)), np.diff(tokens.offsets))[known]
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(texts), len(used))), used


def _fit_projection(sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares map from `sums` to `targets`, regularised towards the best scaled rotation.

    Shrinking towards zero instead would erase the directions that a small sample says little about.
    """
    cross_products = (sums.T @ targets).astype(np.float64)
    left, sizes, right = np.linalg.svd(cross_products, full_matrices=False)
    rotation = left @ right * sizes.sum() / len(sums)
    squares = sums.T @ sums + _ROTATION_WEIGHT * np.eye(sums.shape[1])
    return np.linalg.solve(squares, cross_products + _ROTATION_WEIGHT * rotation).astype(np.float32)


def _load(design: SharedFile, residuals: SharedFile, strip: slice) -> tuple[Any, np.ndarray]:
    from scipy import sparse

    return sparse.load_npz(design.path()), np.array(np.load(residuals.path(), mmap_mode="r")[:, strip])


def _try_penalties(design: SharedFile, residuals: SharedFile, held: int, strip: slice) -> np.ndarray:
    """(penalties, held, columns): how the held-out texts' sums shift after a fit to the other texts."""
    (counts, targets), changes, shifts, errors = _load(design, residuals, strip), None, [], list[Any]()
    for penalty in _PENALTIES:
        # Once the error rises, stop solving: smaller penalties would only take longer.
        if errors == sorted(errors, reverse=True):
            changes = solve_ridge(counts[held:], targets[held:], penalty, 0.03, changes)
        shifts.append(counts[:held] @ changes)
        errors.append(np.linalg.norm(shifts[-1] - targets[:held]))
    return np.array(shifts)


def _solve(design: SharedFile, residuals: SharedFile, held: int, penalty: float, strip: slice) -> np.ndarray:
    counts, targets = _load(design, residuals, strip)
    return solve_ridge(counts[held:], targets[held:], penalty, tolerance=0.01)


def _agreement(found: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The mean cosine with the targets, and the recall of each text's nearest neighbours among them."""

    def nearest(rows: np.ndarray) -> np.ndarray:
        # Adding 3 to the diagonal keeps a text from being its own neighbour.
        return np.argsort(3 * np.eye(len(rows)) - rows @ rows.T, axis=1)[:, :_NEIGHBOURS]

    shared = (nearest(found)[:, :, None] == nearest(targets)[:, None, :]).any(axis=2)
    cosine = np.einsum("ij,ij->i", found, targets).mean()
    return {"cosine": round(float(cosine), 4), "neighbours": round(float(shared.mean()), 4)}
