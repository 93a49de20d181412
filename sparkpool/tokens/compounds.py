"""A compiled shortcut for the word rule on plain ASCII, where it only splits at "-", "." and "_"."""

from collections.abc import Callable

import numpy as np

from sparkpool.compiled import uncounted
from sparkpool.tokens.lexicon import Spans
from sparkpool.tokens.memo import Tokens


def define_by_parts(
    pieces: Spans, values_of: Callable[[Spans], np.ndarray], by_rule: Callable[[Spans], Tokens]
) -> Tokens:
    """Tokenize lower-case pieces from `cut_at_punctuation`.

    A plain ASCII piece is split into parts, whose ids come from `values_of`. Any other piece goes to
    `by_rule`.
    """
    starts, stops = np.empty((2, (pieces.stops - pieces.starts).sum() + 1), np.int32)
    firsts = np.zeros(len(pieces.starts) + 1, np.int64)
    _cut_plain(pieces.data, pieces.starts, pieces.stops, starts, stops, firsts)
    plain = Tokens(values_of(Spans(pieces.data, starts[: firsts[-1]], stops[: firsts[-1]])), firsts)
    others = np.flatnonzero(firsts[1:] == firsts[:-1])
    return plain.replacing(others, by_rule(pieces.take(others)))


@uncounted
def _cut_plain(
    data: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    part_starts: np.ndarray,
    part_stops: np.ndarray,
    firsts: np.ndarray,
) -> None:
    """Write the byte range of each part, and in `firsts` the index of each piece's first part.

    A piece with an apostrophe or a non-ASCII character gets no parts, which leaves it to the full rule.
    """
    for piece in range(len(starts)):
        part = firsts[piece + 1] = firsts[piece]
        part_starts[part] = starts[piece]
        for at in range(starts[piece], stops[piece]):
            if data[at] >= 128 or data[at] == 39:  # 39 is the apostrophe.
                break
            if data[at] == 45 or data[at] == 46 or data[at] == 95:  # - . _
                part_stops[part], part_starts[part + 1] = at, at + 1
                part += 1
        else:
            part_stops[part], firsts[piece + 1] = stops[piece], part + 1
