import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from sparkpool.engine.interface import InlineEngine, merge_all
from sparkpool.stats.blocks import SharedMatrix


@dataclass
class ShufflingEngine(InlineEngine):
    """Like a cluster: tasks and states are pickled, and results come in any order."""

    parallelism: int = 1

    def fold(self, parts, task, label="", size=0):
        task, parts = pickle.loads(pickle.dumps((task, parts)))
        order = np.random.default_rng(self.parallelism).permutation(len(parts))
        return merge_all(pickle.loads(pickle.dumps(task(parts[i]))) for i in order)


@pytest.fixture
def shared(tmp_path_factory):
    def share(vectors, parallelism=1):
        file = tmp_path_factory.mktemp("matrix") / "vectors.npy"
        np.save(file, np.asarray(vectors, np.float32))
        return SharedMatrix(ShufflingEngine(parallelism), file)

    return share
