"""A small labelled world: word vectors, texts on three topics, and their features."""

import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkpool.arrays import as_list_array
from sparkpool.commands.common.context import Context
from sparkpool.commands.evaluate import EvaluateSettings, evaluate
from sparkpool.commands.train import TrainSettings, train
from sparkpool.engine.interface import InlineEngine
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.options import FitOptions
from sparkpool.store.formats import total_counts
from sparkpool.store.publish import Publisher

TOPICS = ["cat", "sea", "tax"]
WORDS = [topic + a + b for topic in TOPICS for a in "abcd" for b in "abcde"]


def write_vectors(file):
    random = np.random.default_rng(0)
    vectors = np.repeat(2 * random.normal(size=(3, 12)), 20, axis=0) + random.normal(size=(60, 12))
    file.write_text("".join(f"{w} {' '.join(map(str, v))}\n" for w, v in zip(WORDS, vectors, strict=True)))
    return str(file)


def make_model(folder, method="mean"):
    folder.mkdir(exist_ok=True)
    encoder = fit_encoder(write_vectors(folder / "vectors.txt"), FitOptions(method), InlineEngine())
    encoder.save(folder / f"model-{method}")
    return encoder


def posts(rows, seed=0, shares=(1 / 3, 1 / 3, 1 / 3)):
    """Two of three words are on the topic, so some posts look like another topic's."""
    random = np.random.default_rng(seed)
    topics = random.choice(3, rows, p=shares)
    own = topics[:, None] * 20 + random.integers(20, size=(rows, 5))
    words = np.where(random.random((rows, 5)) < 0.5, own, random.integers(60, size=(rows, 5)))
    return pa.table(
        {
            "id": [f"{seed}-{row}" for row in range(rows)],
            "label": [TOPICS[topic] for topic in topics],
            "text": [" ".join(WORDS[word] for word in row) for row in words],
        }
    )


def relabelled(table, labels):
    return table.drop_columns("label").append_column("label", pa.array(labels))


def write_features(folder, encoder, table, files=1, key=("id",)):
    """What `sparkpool encode` writes, with no Spark."""
    pooled = encoder.model.pool(table["text"].combine_chunks().cast(pa.large_string()))
    added = {
        "features": as_list_array(pooled.features),
        "n_tokens": pooled.n_tokens,
        "n_known": pooled.n_known,
    }
    table = pa.table({**{name: table[name] for name in table.column_names}, **added})
    with Publisher(folder, "features") as publisher:
        entries = []
        for rows in np.array_split(np.arange(len(table)), files):
            entries.append({"name": f"part-{uuid.uuid4().hex}.parquet", "rows": len(rows)})
            pq.write_table(table.take(rows), (publisher.staging / entries[-1]["name"]).path)
        model = {
            "fingerprint": encoder.fingerprint,
            "width": encoder.width,
            "location": str(encoder.location),
            "method": encoder.method,
        }
        content = {
            "model": model,
            "counts": total_counts(entries),
            "key_columns": list(key),
            "schema": [],
            "inputs": [],
            "writer": "arrow",
        }
        publisher.publish({**content, "settings": {"text": ["text"]}}, entries)
    return str(folder)


class NoSpark(Context):
    @property
    def spark(self):
        raise AssertionError("small data must not start Spark")


def run_train(features, predictor, spark=None, **settings):
    settings = TrainSettings(features=features, predictor=str(predictor), **{"label": "label", **settings})
    return train(settings, Context(on_spark=True) if spark else NoSpark())


def run_evaluate(features, predictor, spark=None, **settings):
    settings = EvaluateSettings(features=features, predictor=str(predictor), **settings)
    return evaluate(settings, Context(on_spark=True) if spark else NoSpark())
