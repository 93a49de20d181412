"""Teaching a table: changing its rows so that their sums match a teacher's vectors of some texts."""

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
from sparkpool.model.teacher import Teacher
from sparkpool.stats.cosines import raise_cosines
from sparkpool.stats.ridge import solve_ridge
from sparkpool.tokens.texts import as_texts

MIN_TEXTS = 100
_MAX_HELD_OUT = 1000
_PENALTIES = (512, 128, 32, 8, 2, 0.5)
_STRIP = 128  # columns of the table, which a task solves apart from the others
_NEIGHBOURS = 10
_ROTATION_PULL = 5
_LONG_CHARACTERS = 300
_SENTENCE = re.compile(r".{40,}?(?:[.!?\n](?=\s)|[。！？]|$)|.+", re.S)  # short ones are joined


@dataclass(frozen=True, eq=False)
class Lesson:
    """What turns a start's rows into taught ones."""

    carry: np.ndarray  # (start's width, teacher's width)
    taught: np.ndarray  # the rows that the texts use
    places: np.ndarray  # of those in the table, rising
    facts: dict[str, Any]

    def rows_of(self, start: np.ndarray, places: np.ndarray) -> np.ndarray:
        rows, used = start[places] @ self.carry, np.isin(places, self.places)
        rows[used] = self.taught[np.searchsorted(self.places, places[used])]
        return rows


def check_enough(texts: int, having: str) -> None:
    if texts < MIN_TEXTS:
        raise SparkpoolError(
            f"Teaching needs {MIN_TEXTS} or more different texts {having}, and the corpus has {texts}. "
            "Give more texts, or fit with --vectors and no teacher."
        )


def lessons_from(texts: list[str], teacher: Teacher) -> tuple[list[str], np.ndarray]:
    """What to teach with, and its vectors. A long text teaches more as sentences, at the same cost; the
    held-out texts stay whole, as the table will meet them."""
    read, held = teacher.read_parts(texts), held_out(len(texts))
    cut = (_SENTENCE.findall(text) if len(text) > _LONG_CHARACTERS else [text] for text in read[held:])
    parts = [*read[:held], *filter(None, map(str.strip, chain.from_iterable(cut)))]
    return parts, teacher.embed(parts)


def held_out(texts: int) -> int:
    return min(max(texts // 10, 2 * _NEIGHBOURS), _MAX_HELD_OUT)


def teach(
    start: Model, texts: list[str], vectors: np.ndarray, held: int, engine: Engine, work: Path
) -> Lesson:
    """The first `held` texts teach nothing: they choose the penalty, and measure the result."""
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
    held = max(int(usable[:held].sum()), held_out(0))

    carry = _carry(_unit(sums[held:]), targets[held:])
    lengths = np.linalg.norm(sums := sums @ carry, axis=1)
    typical, before = np.median(lengths), _unit(sums)
    carry /= typical
    # Every text counts alike, and the typical one keeps its plain counts.
    design = sparse.diags_array(typical / np.maximum(lengths, typical / 100)) @ counts
    sparse.save_npz(work / "design.npz", design.tocsr(), compressed=False)
    np.save(work / "misses.npy", targets - before)
    problem = engine.share(work / "design.npz"), engine.share(work / "misses.npy"), held
    strips = [slice(column, column + _STRIP) for column in range(0, targets.shape[1], _STRIP)]

    tried = np.concatenate(engine.map(strips, partial(_try_penalties, *problem), "Choosing the penalty"), 2)
    fits = [np.vdot(_unit(before[:held] + moves), targets[:held]) for moves in tried]
    penalty, first = _PENALTIES[np.argmax(fits)], start.table[used] @ carry
    solved = first + np.hstack(engine.map(strips, partial(_solve, *problem, penalty), "Teaching the table"))
    raise_cosines(counts[held:], turned := solved.copy(), first, targets[held:], penalty / 2)

    def agreement(rows: np.ndarray) -> dict[str, float]:
        return _agreement(_unit(counts[:held] @ rows), targets[:held])

    rows = max(solved, turned, key=lambda rows: agreement(rows)["cosine"])
    facts = {"texts": len(targets) - held, "held_out": held, "penalty": penalty}
    return Lesson(carry, rows, used, facts | {"before": agreement(first), "after": agreement(rows)})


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


def _carry(sums: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The least-squares map into the teacher's space. Where the texts say little it is the best rotation,
    so that a small sample does not flatten what the start knows."""
    crossed = (sums.T @ targets).astype(np.float64)
    left, sizes, right = np.linalg.svd(crossed, full_matrices=False)
    rotation = left @ right * sizes.sum() / len(sums)
    squares = sums.T @ sums + _ROTATION_PULL * np.eye(sums.shape[1])
    return np.linalg.solve(squares, crossed + _ROTATION_PULL * rotation).astype(np.float32)


def _load(design: SharedFile, misses: SharedFile, strip: slice) -> tuple[Any, np.ndarray]:
    from scipy import sparse

    return sparse.load_npz(design.path()), np.array(np.load(misses.path(), mmap_mode="r")[:, strip])


def _try_penalties(design: SharedFile, misses: SharedFile, held: int, strip: slice) -> np.ndarray:
    """(penalties, held, columns): how the first texts' sums change when only the others are taught."""
    (counts, targets), changes, moves, errors = _load(design, misses, strip), None, [], list[Any]()
    for penalty in _PENALTIES:
        if errors == sorted(errors, reverse=True):  # past the best one, the solves only get slower
            changes = solve_ridge(counts[held:], targets[held:], penalty, 0.03, changes)
        moves.append(counts[:held] @ changes)
        errors.append(np.linalg.norm(moves[-1] - targets[:held]))
    return np.array(moves)


def _solve(design: SharedFile, misses: SharedFile, held: int, penalty: float, strip: slice) -> np.ndarray:
    counts, targets = _load(design, misses, strip)
    return solve_ridge(counts[held:], targets[held:], penalty, tolerance=0.01)


def _agreement(found: np.ndarray, targets: np.ndarray) -> dict[str, float]:
    """The mean cosine, and the share of each text's nearest others by the teacher that the table finds."""

    def nearest(rows: np.ndarray) -> np.ndarray:
        return np.argsort(3 * np.eye(len(rows)) - rows @ rows.T, axis=1)[:, :_NEIGHBOURS]

    shared = (nearest(found)[:, :, None] == nearest(targets)[:, None, :]).any(axis=2)
    cosine = np.einsum("ij,ij->i", found, targets).mean()
    return {"cosine": round(float(cosine), 4), "neighbours": round(float(shared.mean()), 4)}
