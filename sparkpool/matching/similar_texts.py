"""The similarity of two texts, and the search for the most similar ones.

    similarity = 0.4 cos(character n-grams) + 0.3 cos(words) + 0.3 cos(pooled vectors)

A search estimates it for some candidates, and computes it in full for a shortlist of the best of them. In an
exact search every text is a candidate, and the estimate is the similarity itself. In an approximate one the
candidates share rare words with the query or have a near vector, and words stand in for the n-grams too.
"""

import heapq
from typing import Any, NamedTuple

import numpy as np

from sparkpool.compiled import compiled, uncounted
from sparkpool.intrinsics import prefetch
from sparkpool.matching.index import MAX_POSTINGS
from sparkpool.matching.match_terms import find_terms, forget, half_of, sublinear, weigh

WORD_WEIGHT, GRAM_WEIGHT, VECTOR_WEIGHT = 0.3, 0.4, 0.3
_PREFETCH_AHEAD = 4  # candidates
_EXACT_SHORTLIST = 4  # It only has to make up for rounding.
# Five decimals are kept. The rest is rounding, which would put texts with the same terms below 1.
_STEPS = 1e5


class SearchEffort(NamedTuple):
    """What the approximate search does for each query. A larger --top adds to the last three."""

    postings: int = MAX_POSTINGS  # read, of its rarest words
    probed_lists: int = 4  # of the index of vectors
    near_vectors: int = 16  # candidates from that index
    word_candidates: int = 100  # the best by those postings
    shortlist: int = 24  # the best candidates, whose similarity is computed in full


@uncounted
def _cosine(queries: Any, query: int, vectors: Any, text: Any) -> float:
    product = np.int32(0)
    for column in range(queries.levels.shape[1]):
        product = np.int32(product + np.int32(queries.levels[query, column]) * vectors.levels[text, column])
    return np.float64(product) * queries.scales[query] * vectors.scales[text]


@uncounted
def _mixed(by_terms: float, queries: Any, query: int, vectors: Any, text: Any) -> float:
    """The similarity. If the embedding table knows no word of one of the texts, the terms alone decide."""
    if queries.scales[query] and vectors.scales[text]:
        return by_terms + VECTOR_WEIGHT * _cosine(queries, query, vectors, text)
    return by_terms / (WORD_WEIGHT + GRAM_WEIGHT)


@compiled
def _highest(items: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The `count` best of the integer `items`, best first. Of two with one score, the lower wins.

    `scores` is overwritten: it begins with their scores.
    """
    heap = [(scores[place], -items[place]) for place in range(min(count, len(items)))]
    heapq.heapify(heap)
    for place in range(count, len(items)):
        if (scores[place], -items[place]) > heap[0]:
            heapq.heapreplace(heap, (scores[place], -items[place]))
    best = np.empty(len(heap), np.int64)
    for place in range(len(heap) - 1, -1, -1):
        score, negated = heapq.heappop(heap)
        best[place], scores[place] = -negated, score
    return best


@compiled
def _with(texts: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`texts`, and those of `others` that are not among them and are not -1."""
    joined, count = np.concatenate((texts, others)), len(texts)
    for text in others:
        if text >= 0 and text not in texts:
            joined[count] = text
            count += 1
    return joined[:count]


@compiled
def _add_postings(postings: Any, terms: Any, end: int, limit: int, sums: np.ndarray, met: np.ndarray) -> int:
    """Add the weighted products of the query's terms to `sums`. Returns how many texts it lists in `met`.

    It reads at most `limit` postings. A limit of 0 stands for the exact search, which reads all.
    """
    (starts, texts, values), count, read, exact = postings, 0, 0, limit == 0
    places = np.arange(1, end)
    if not exact:
        rarities, listed = np.empty(end), 0
        for place in range(1, end):
            bucket = terms.buckets[place]
            places[listed], rarities[listed] = place, starts[bucket] - starts[bucket + 1]
            listed += rarities[listed] < 0
        places = _highest(places[:listed], rarities, listed)
    for chosen in places:
        bucket = terms.buckets[chosen]
        read += starts[bucket + 1] - starts[bucket]
        if read > limit and not exact:
            break
        weight = GRAM_WEIGHT if half_of(bucket) else WORD_WEIGHT + GRAM_WEIGHT * (not exact)
        value = np.float32(weight * terms.values[chosen])
        for at in range(np.uint64(starts[bucket]), np.uint64(starts[bucket + 1])):
            text = np.uint32(texts[at])
            met[np.uint64(count)] = text
            count += sums[text] == 0
            sums[text] += value * values[at]
    return count


@uncounted
def _estimate(
    texts: np.ndarray, sums: np.ndarray, queries: Any, query: int, vectors: Any, out: np.ndarray
) -> None:
    width = vectors.levels.shape[1]
    for place in range(len(texts)):
        ahead = texts[min(place + _PREFETCH_AHEAD, len(texts) - 1)]
        prefetch(vectors.scales, ahead)
        for column in range(0, width, 64):
            prefetch(vectors.levels, ahead * width + column)
        out[place] = _mixed(np.float64(sums[texts[place]]), queries, query, vectors, texts[place])


@uncounted
def _term_similarity(index: Any, text: int, terms: Any, end: int, counts: np.ndarray) -> float:
    """The weighted cosines of a searched text's words and n-grams with those of the query in `terms`."""
    counts[:end] = 0
    for occurrence in range(find_terms(index.texts, text, terms.found)):
        counts[terms.place_of[terms.found[occurrence]]] += 1  # A term that the query lacks has the place 0.
    words = grams = 0.0
    for place in range(1, end):
        if counts[place]:
            product = terms.values[place] * sublinear(counts[place]) * index.idf[terms.buckets[place]]
            if half_of(terms.buckets[place]):
                grams += product
            else:
                words += product
    scales = index.term_scales[text]
    return WORD_WEIGHT * words * scales[0] + GRAM_WEIGHT * grams * scales[1]


@compiled
def search(
    index: Any,
    queries: Any,
    vectors: Any,
    equal_texts: np.ndarray,
    near_vectors: np.ndarray,
    terms: Any,
    count: int,
    effort: Any,
) -> tuple[np.ndarray, np.ndarray]:
    """For each query the numbers of the `count` most similar texts, or -1, and their similarities.

    `equal_texts` (queries,) and `near_vectors` (queries, any) hold numbers of texts, or -1. If the latter has
    no columns, the search is exact. `terms` are buffers for the longest text of either side.
    """
    size, exact = len(index.term_scales), near_vectors.shape[1] == 0
    best, similarities = np.full((len(equal_texts), count), -1), np.zeros((len(equal_texts), count))
    sums, met, scores = np.zeros(size, np.float32), np.empty(size + 1, np.int64), np.empty(size)
    counts, scales = np.empty(len(terms.found), np.int32), np.empty(2, np.float32)
    candidates = np.arange(size if exact else 0)
    shortlisted = count + (_EXACT_SHORTLIST if exact else count + effort.shortlist)
    limit = 0 if exact else effort.postings
    for query in range(len(equal_texts)):
        end = weigh(queries, query, index.idf, terms, scales)
        sharing_terms = met[: _add_postings(index.postings, terms, end, limit, sums, met)]
        if not exact:
            for place, text in enumerate(sharing_terms):
                scores[place] = sums[text]
            by_words = _highest(sharing_terms, scores, effort.word_candidates + 2 * count)
            candidates = _with(by_words, near_vectors[query])
        _estimate(candidates, sums, vectors, query, index.vectors, scores)
        shortlist = _with(_highest(candidates, scores, shortlisted), equal_texts[query : query + 1])

        for text in shortlist:
            prefetch(index.texts.data, index.texts.offsets[text])
            prefetch(index.term_scales, 2 * text)
        for place, text in enumerate(shortlist):
            by_terms = _term_similarity(index, text, terms, end, counts)
            similarity = np.rint(_mixed(by_terms, vectors, query, index.vectors, text) * _STEPS) / _STEPS
            # The equal text goes before those that differ only in case or in the order of their words.
            scores[place] = 2.0 if text == equal_texts[query] else min(similarity, 1.0)
        for rank, text in enumerate(_highest(shortlist, scores, count)):
            best[query, rank], similarities[query, rank] = text, min(scores[rank], 1.0)

        for text in sharing_terms:
            sums[text] = 0
        forget(terms, end)
    return best, similarities
