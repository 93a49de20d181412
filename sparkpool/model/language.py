"""Telling from a sample of its texts whether a corpus is English."""

from collections.abc import Sequence
from math import sqrt

import numpy as np

from sparkpool.model.scripts import letters_by_script

# The English table has hardly any words of other languages, so a minority of them is enough.
MAX_FOREIGN_SHARE = 0.25


def foreign_share(texts: Sequence[str]) -> float:
    """Of the texts whose language can be told, return the share that is not English."""
    verdicts = [verdict for verdict in map(_is_foreign, texts) if verdict is not None]
    # Among names or codes hardly any text has a verdict, and a few wrong ones must not decide.
    return sum(verdicts) / max(len(verdicts), len(texts) / 10, 1)


def _is_foreign(text: str) -> bool | None:
    """Return None if no language is likelier than all the others together, as for a code or a name."""
    import py3langid

    letters = letters_by_script(text)
    if not letters:  # The English table has digits and plain signs, and no emoji.
        return None if text.isascii() else True
    if letters["Latin"] < letters.total() / 2:  # This covers scripts that the identifier has never seen.
        return True
    languages, log_likelihoods = zip(*py3langid.rank(text.lower()), strict=True)
    # Naive Bayes is far too sure of itself. This is the temperature with which py3langid corrects that.
    odds = np.exp((np.array(log_likelihoods) - log_likelihoods[0]) / sqrt(len(text.encode())))
    is_told = odds.sum() < 2 and languages[0] != "zxx"  # the code for "no language"
    return languages[0] != "en" if is_told else None
