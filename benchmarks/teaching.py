"""What teaching costs, and how fast its table is, in CPU time on one core: python -m benchmarks.teaching"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
from threadpoolctl import threadpool_limits

from benchmarks.reproduce import data
from benchmarks.reproduce.similarity import MINILM
from benchmarks.reproduce.teaching import TEACHER
from sparkpool.engine.interface import InlineEngine, LocalBatches
from sparkpool.model import teacher, teacher_onnx
from sparkpool.model.fitting import Corpus, fit_encoder
from sparkpool.model.options import FitOptions


def seconds(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    started, result = time.process_time(), work(*arguments)
    return time.process_time() - started, result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("SPARKPOOL_DATA", "data"))
    parser.add_argument("--set", choices=data.TOPICS, default="Yahoo titles")
    parser.add_argument("--rows", type=int, default=10_000, help="how many texts to teach with")
    flags = parser.parse_args()
    texts, unseen = (list(data.topics(flags.data, flags.set, split)["text"]) for split in ("train", "test"))
    engine, corpus = InlineEngine(), Corpus(LocalBatches(pa.table({"text": texts})))
    sif = fit_encoder(MINILM, FitOptions(), engine, corpus)
    passes, embed = [], teacher_onnx._embed

    def timed(*arguments: Any) -> Any:
        taken, vectors = seconds(embed, *arguments)
        passes.append(taken)
        return vectors

    with patch.object(teacher_onnx, "_embed", timed):
        options = FitOptions(teacher=TEACHER, teacher_rows=flags.rows)
        whole, taught = seconds(fit_encoder, MINILM, options, engine, corpus)
    print(f"The teacher's pass: {sum(passes):.1f} s. All the rest: {whole - sum(passes):.1f} s.")

    column = pa.array(unseen)
    rounds = [[seconds(model.encode, column)[0] for model in (sif, taught)] for _ in range(15)]
    plain, own = (len(unseen) / min(times) for times in zip(*rounds, strict=True))
    with tempfile.TemporaryDirectory() as work:
        network = teacher.Teacher(TEACHER, engine, Path(work), {})
        network.embed(unseen[:10])
        slow = 500 / seconds(network.embed, unseen[:500])[0]
    print(f"Texts a second: sif {plain:,.0f}, taught {own:,.0f}, teacher {slow:,.0f}.")
    print(f"The taught table has {own / plain:.2f} of sif's rate, and {own / slow:,.0f} times the teacher's.")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
