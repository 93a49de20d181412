"""Warnings and advice for a corpus whose words are largely unknown to a model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import regex

from sparkpool.progress import log
from sparkpool.tokens.tfidf import Tfidf
from sparkpool.tokens.tokenizer import Tokenizer

LOW_KNOWN_SHARE = 0.7
_EXAMPLES = 5
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
_ADVICE_TO_SPLIT = "split it into words yourself and give those as an array column"


def _lacks_spaces(texts: Sequence[object]) -> bool:
    """Whether most of the texts are in a script that is written without spaces between words."""
    return 2 * sum(bool(_UNSPACED.search(str(text))) for text in texts) > len(texts)


def _listed(words: Iterable[str]) -> str:
    return ", ".join(repr(word[:20] + "..." * (len(word) > 20)) for word in words)


def coverage_advice(tokenizer: Tokenizer | None, unknown: Sequence[str]) -> str:
    """Say what probably went wrong, with examples of known words and of the corpus's `unknown` ones."""
    advice = "Check --text, --encoding and that the vectors are for the corpus's language."
    if not (tokenizer and unknown):
        return advice
    if _lacks_spaces(unknown):
        advice = (
            "The text has no spaces between its words. Use a subword table for its language, as in --vectors "
            f"hf:sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2, or {_ADVICE_TO_SPLIT}."
        )
    else:
        advice = f"If its words carry a prefix or a tag, save it without them. {advice}"
    words = tokenizer.vocabulary()[0]
    known = _listed(words[:: max(1, len(words) // _EXAMPLES)][:_EXAMPLES])
    missing = _listed(word for word, _ in Counter(unknown).most_common(_EXAMPLES))
    return f"The embedding table has words like {known}, and lacks the corpus's {missing}. {advice}"


def warn_of_coverage(
    known: int, tokens: int, tokenizer: Tokenizer | None = None, unknown: Callable[[], Sequence[str]] = list
) -> None:
    """Warn if few tokens are known. `unknown` is slow, so it is called for examples only when warning."""
    if known < LOW_KNOWN_SHARE * tokens:
        advice = coverage_advice(tokenizer, unknown())
        log.warning("Only %.1f%% of the tokens are known to the model. %s", 100 * known / tokens, advice)


def warn_of_empty_terms(tfidf: Tfidf, texts: pa.Array) -> None:
    """Warn if most of a sample of texts have no tf-idf term at all."""
    empty = texts.filter(pc.equal(pc.list_value_length(tfidf.encode(texts).field("indices")), 0))
    if 2 * len(empty) > len(texts):
        advice = "They share no word with another text. Check --text, or give more texts."
        if _lacks_spaces(empty.to_pylist()):
            advice = f"The text has no spaces between its words: {_ADVICE_TO_SPLIT}."
        log.warning(
            "tf-idf is empty for %.0f%% of a sample of texts. %s", 100 * len(empty) / len(texts), advice
        )
