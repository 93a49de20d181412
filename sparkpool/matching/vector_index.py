"""The nearest pooled vectors in a large corpus, through faiss. They find paraphrases with no word in common.

The index is an inverted file (IVF), whose building is seeded. A graph would depend on the timing of threads.
"""

import uuid
from functools import lru_cache
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from sparkpool.matching.index import PooledVectors
from sparkpool.progress import advance

_TRAINING_ROWS_PER_LIST = 40
_CENTROID_LENGTH = 512
_BLOCK_ROWS = 1 << 15


def write_vector_index(vectors: PooledVectors, folder: Path) -> Path:
    import faiss

    count, width = vectors.levels.shape
    lists = max(1, min(2 * isqrt(count), count // _TRAINING_ROWS_PER_LIST))

    def unit_vectors(rows: Any) -> np.ndarray:
        return vectors.levels[rows] * vectors.scales[rows, None]

    sample = unit_vectors(np.random.default_rng(0).permutation(count)[: _TRAINING_ROWS_PER_LIST * lists])
    kmeans: Any = faiss.Kmeans(width, lists, niter=6, spherical=True, seed=0, min_points_per_centroid=1)
    kmeans.train(sample)
    # With whole numbers on both sides the products are exact, so a query probes the same lists in any batch.
    centroids = faiss.IndexFlatIP(width)
    centroids.add(np.rint(_CENTROID_LENGTH * kmeans.centroids))
    index = faiss.IndexIVFScalarQuantizer(
        centroids, width, lists, faiss.ScalarQuantizer.QT_8bit_uniform, faiss.METRIC_INNER_PRODUCT, False
    )
    index.train(sample)
    for start in range(0, count, _BLOCK_ROWS):
        index.add(unit_vectors(slice(start, start + _BLOCK_ROWS)))
        advance("Indexing the vectors", min(start + _BLOCK_ROWS, count), count)
    faiss.write_index(index, str(file := folder / f"vectors-{uuid.uuid4().hex}.faiss"))
    return file


@lru_cache(maxsize=2)
def _mapped_vector_index(file: Path) -> Any:
    import faiss

    return faiss.read_index(str(file), faiss.IO_FLAG_MMAP_IFC)


def nearest_vectors(file: Path, queries: PooledVectors, count: int, probed_lists: int) -> np.ndarray:
    """int64 (queries, count): the numbers of texts, and -1 where there are too few."""
    import faiss

    faiss.omp_set_num_threads(1)  # The engine already runs a task on each core.
    index, limits = _mapped_vector_index(file), faiss.SearchParametersIVF()
    limits.nprobe = probed_lists
    # Texts that are nearly alike all fall into one list. This keeps them from costing more than others.
    limits.max_codes = 3 * max(count, probed_lists * index.ntotal // index.nlist)
    return index.search(queries.levels.astype(np.float32), count, params=limits)[1]
