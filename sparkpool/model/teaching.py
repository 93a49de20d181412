"""Teaching a table: changing its rows so that their sums match a teacher's vectors of some texts."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.engine.interface import Engine, SharedFile
from sparkpool.errors import SparkpoolError
from sparkpool.model.model import Model
from sparkpool.stats.ridge import solve_ridge
from sparkpool.tokens.texts import as_texts

MIN_TEXTS = 100
_MAX_HELD_OUT = 1000
_PENALTIES = (1024.0, 256.0, 64.0, 16.0, 8.0, 4.0, 2.0, 1.0, 0.5, 0.25)
_STRIP = 64  # columns of the table, which a task solves apart from the others
_NEIGHBOURS = 10


@dataclass(frozen=True, eq=False)
class Lesson:
    """What turns a start's rows into taught ones."""

    carry: np.ndarray  # (start's width, teacher's width)
    changes: Any  # added to the rows that the texts have
    changed_rows: np.ndarray
    facts: dict[str, Any]

    def rows_of(self, start: np.ndarray, rows: np.ndarray) -> np.ndarray:
        taught = start[rows] @ self.carry
        changed = np.isin(rows, self.changed_rows)
        taught[changed] += self.changes[np.searchsorted(self.changed_rows, rows[changed])]
        return taught


def check_enough(texts: int, having: str) -> None:
    if texts < MIN_TEXTS:
        raise SparkpoolError(
            f"Teaching needs {MIN_TEXTS} or more different texts {having}, and the corpus has {texts}. "
            "Give more texts, or fit with --vectors and no teacher."
        )


def teach(
    start: Model, texts: list[str], vectors: np.ndarray, is_alike: bool, engine: Engine, work: Path
) -> Lesson:
    """`texts` are in random order. A start that `is_alike` lies in the teacher's space already."""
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
    targets = _unit(targets - targets.mean(axis=0, dtype=np.float64).astype(np.float32))
    held = min(len(targets) // 5, _MAX_HELD_OUT)

    carry = _carry(_unit(sums[held:]), targets[held:], is_alike)
    lengths = np.linalg.norm(sums := sums @ carry, axis=1)
    typical, before = np.median(lengths), _unit(sums)
    carry /= typical
    # Every text counts alike, and the typical one keeps its plain counts.
    design = sparse.diags_array(typical / np.maximum(lengths, typical / 100)) @ counts
    sparse.save_npz(work / "design.npz", design.tocsr(), compressed=False)
    np.save(work / "misses.npy", targets - before)
    problem = engine.share(work / "design.npz"), engine.share(work / "misses.npy")
    strips = [slice(column, column + _STRIP) for column in range(0, targets.shape[1], _STRIP)]

    tried = engine.map(strips, partial(_try_penalties, *problem, held), "Choosing the penalty")
    afters = [_unit(before[:held] + change) for change in np.concatenate(tried, axis=2)]
    best = int(np.argmax([np.vdot(after, targets[:held]) for after in afters]))
    changes = engine.map(strips, partial(_solve, *problem, _PENALTIES[best]), "Teaching the table")
    facts: dict[str, Any] = {"texts": len(targets), "held_out": held, "penalty": _PENALTIES[best]}
    for name, found in (("before", before[:held]), ("after", afters[best])):
        facts[name] = _agreement(found, targets[:held])
    return Lesson(carry, np.hstack(changes), used, facts)


def _unit(rows: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
    return rows / np.where(lengths > 0, lengths, 1).astype(np.float32)[:, None]


def _token_counts(model: Model, texts: list[str]) -> tuple[Any, np.ndarray]:
    """A row for each text, and a column for each of the table's rows that they use; and those rows."""
    from scipy import sparse

    tokens = model.tokenizer.tokenize(as_texts(texts))
    known = tokens.ids >= 0
    used, columns = np.unique(tokens.ids[known], return_inverse=True)
    rows = np.repeat(np.arange(len(texts)), np.diff(tokens.offsets))[known]
    return sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), (len(texts), len(used))), used


def _carry(sums: np.ndarray, targets: np.ndarray, is_alike: bool) -> np.ndarray:
    """The linear map into the teacher's space. The penalty, worth a few texts, keeps a small sample sane."""
    width = sums.shape[1]
    prior = np.eye(width, targets.shape[1]) * is_alike
    squares = (sums.T @ sums).astype(np.float64) + np.eye(width)
    return np.linalg.solve(squares, sums.T @ targets + prior).astype(np.float32)


def _load(design: SharedFile, misses: SharedFile, strip: slice) -> tuple[Any, np.ndarray]:
    from scipy import sparse

    return sparse.load_npz(design.path()), np.array(np.load(misses.path(), mmap_mode="r")[:, strip])


def _try_penalties(design: SharedFile, misses: SharedFile, held: int, strip: slice) -> np.ndarray:
    """(penalties, held, columns): how the first texts' sums change when only the others are taught."""
    (counts, targets), changes, moves = _load(design, misses, strip), None, []
    for penalty in _PENALTIES:
        changes = solve_ridge(counts[held:], targets[held:], penalty, changes, tolerance=0.03)
        moves.append(counts[:held] @ changes)
    return np.array(moves)


def _solve(design: SharedFile, misses: SharedFile, penalty: float, strip: slice) -> np.ndarray:
    return solve_ridge(*_load(design, misses, strip), penalty)


def _agreement(found: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The mean cosine, and the share of each text's nearest others by the teacher that the table finds."""

    def nearest(rows: np.ndarray) -> np.ndarray:
        return np.argsort(3 * np.eye(len(rows)) - rows @ rows.T, axis=1)[:, :_NEIGHBOURS]

    shared = (nearest(found)[:, :, None] == nearest(targets)[:, None, :]).any(axis=2)
    cosine = np.einsum("ij,ij->i", found, targets).mean()
    return {"cosine": round(float(cosine), 4), "neighbours": round(float(shared.mean()), 4)}
