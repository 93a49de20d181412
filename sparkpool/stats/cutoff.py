"""The score above which a given share of rows lies, from a mergeable sample of bounded size."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# A quantile of this many rows has a standard error of at most a quarter of a thousandth, in shares of rows.
SAMPLE_ROWS = 1 << 22
_ODD = np.uint32(0x9E3779B1)


def tie_order(hashes: np.ndarray) -> np.ndarray:
    """uint32: the order of rows with equal scores. The sample holds the lowest hashes, so they are mixed."""
    return hashes * _ODD


class Cutoff(NamedTuple):
    """The last row that is kept, in the order of falling scores and then of falling `tie_order`."""

    score: float
    tie: int = 0


@dataclass(frozen=True, eq=False)
class ScoreSample:
    """The rows with the lowest hashes. Which those are does not depend on how the rows are partitioned."""

    scores: np.ndarray  # float64 (rows,)
    hashes: np.ndarray  # uint32 (rows,)

    @classmethod
    def of(cls, parts: Iterable["ScoreSample"]) -> "ScoreSample":
        held, rows = [cls(np.empty(0), np.empty(0, np.uint32))], 0
        for part in parts:
            held.append(part)
            # Joining after every part would copy the whole sample again and again.
            if (rows := rows + len(part.scores)) > SAMPLE_ROWS // 4:
                held, rows = [cls._lowest(held)], 0
        return cls._lowest(held)

    @classmethod
    def _lowest(cls, parts: list["ScoreSample"]) -> "ScoreSample":
        scores, hashes = np.concatenate([p.scores for p in parts]), np.concatenate([p.hashes for p in parts])
        if len(hashes) <= SAMPLE_ROWS:
            return cls(scores, hashes)
        chosen = hashes <= np.partition(hashes, SAMPLE_ROWS - 1)[SAMPLE_ROWS - 1]
        return cls(scores[chosen], hashes[chosen])

    def merge(self, other: "ScoreSample") -> "ScoreSample":
        return self._lowest([self, other])

    def cutoff(self, share: float) -> Cutoff | None:
        """What keeps `share` of the rows, or None if that rounds to no row."""
        if not (count := round(share * len(self.scores))):
            return None
        score = np.partition(self.scores, -count)[-count]
        ties = np.sort(tie_order(self.hashes[self.scores == score]))
        return Cutoff(float(score), int(ties[np.count_nonzero(self.scores > score) - count]))
