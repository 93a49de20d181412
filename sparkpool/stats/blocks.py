"""Parallel passes over a matrix of word vectors, which every task memory-maps from one file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Generic

import numpy as np

from sparkpool.engine.interface import Engine, SharedFile, State, even_runs, merge_all
from sparkpool.stats.moments import Moments

_BLOCK_ROWS = 2048
_MAX_LEAVES = 256


@dataclass(frozen=True)
class _Tree(Generic[State]):
    """Partial states that always merge in the same order, however the work was divided among tasks.

    Sums then agree to the last bit, so ICA, which magnifies rounding errors, gives the same result on any
    number of cores. The states are nodes of a binary tree, where the root is 1 and node n has the children 2n
    and 2n + 1. Two siblings merge into their parent as soon as both are present.
    """

    nodes: dict[int, State]

    def merge(self, other: "_Tree[State]") -> "_Tree[State]":
        nodes = dict(self.nodes)
        for node, state in other.nodes.items():
            while (sibling := nodes.pop(node ^ 1, None)) is not None:
                node, state = node // 2, sibling.merge(state) if node % 2 else state.merge(sibling)
            nodes[node] = state
        return _Tree(nodes)


@dataclass(frozen=True)
class _Leaf:
    """A range of the matrix's rows, and its node in the `_Tree`."""

    node: int
    rows: slice
    weights: np.ndarray | None

    def blocks(self, matrix: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield `(vectors,)` or `(vectors, weights)` in blocks, without the rows that are all zeros."""
        vectors = matrix[self.rows]
        for start in range(0, max(len(vectors), 1), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            arrays = (vectors[block],) if self.weights is None else (vectors[block], self.weights[block])
            known = arrays[0][:, 0] != 0  # The first column decides nearly every row, cheaply.
            known[~known] = arrays[0][~known].any(axis=1)
            yield arrays if known.all() else tuple(array[known] for array in arrays)


def _fold_leaves(shared: SharedFile, summarize: Callable[..., State], leaves: list[_Leaf]) -> _Tree[State]:
    matrix = np.load(shared.path(), mmap_mode="r").view(np.ndarray)
    return merge_all(
        _Tree({leaf.node: merge_all(summarize(*block) for block in leaf.blocks(matrix))}) for leaf in leaves
    )


class SharedMatrix:
    """A float32 .npy file of word vectors. Rows of zeros stand for unknown words, and passes skip them."""

    def __init__(self, engine: Engine, npy_file: Path) -> None:
        self._engine, self._file = engine, npy_file
        self.shape: tuple[int, int] = np.load(npy_file, mmap_mode="r").shape

    @cached_property
    def _shared(self) -> SharedFile:
        return self._engine.share(self._file)

    def fold(
        self, summarize: Callable[..., State], label: str = "", weights: np.ndarray | None = None
    ) -> State:
        """Call `summarize(vectors)`, or `summarize(vectors, weights)`, on each block, and merge the states.

        A block may be empty.
        """
        count = min(1 << (self.shape[0] // _BLOCK_ROWS).bit_length(), _MAX_LEAVES)
        leaves = [
            _Leaf(count + i, rows, None if weights is None else weights[rows])
            for i, rows in enumerate(even_runs(self.shape[0], count))
        ]
        runs = [leaves[run] for run in even_runs(count, min(self._engine.parallelism, count))]
        task = partial(_fold_leaves, self._shared, summarize)
        tree: _Tree[Any] = self._engine.fold(runs, task, label, 4 * self.shape[0] * self.shape[1])
        return tree.nodes[1]

    @cached_property
    def moments(self) -> Moments:
        """The unweighted mean and covariance of the vectors."""
        return self.fold(Moments.of, "Measuring the vectors")
