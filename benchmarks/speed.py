"""The speed table of docs/speed.md: sparkpool beside its peers, on the same corpora and cores."""

import argparse
import os
import re
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cached_property, partial
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks import peers, speed_report
from benchmarks.measure import hardware, reclaim_memory, seconds_of, time_command
from benchmarks.workspace import COMMAND, MINILM, ON_SPARK, Workspace, add_flags, command, minilm_in_model2vec
from sparkpool import Encoder
from sparkpool.spark import encode

WARM_UP_ROWS = 30_000
ONE_CORE_ROWS = 100_000


def texts_of(corpus: Path) -> pa.Array:
    read = pq.read_table if corpus.suffix == ".parquet" else pyarrow.csv.read_csv
    return read(corpus)["text"].combine_chunks()


class Speed:
    """Each public method measures some rows of the table, and records seconds by name."""

    def __init__(self, work: Workspace, rows: int, fit_rows: int, runs: int) -> None:
        self.work, self.rows, self.fit_rows, self.runs = work, rows, fit_rows, runs

    @cached_property
    def spark(self) -> SparkSession:
        return peers.start_spark()

    def _timed(self, work: Callable[[], object]) -> float:
        """Deleting the last run's output, and flushing it to disk, is nobody's time."""
        shutil.rmtree(self.work.output, ignore_errors=True)
        os.sync()
        reclaim_memory(1 << 30)
        return seconds_of(work)

    def _warm(self, kind: str, jobs: dict[str, Callable[[Path], object]], rows: int | None = None) -> None:
        """The jobs take turns, so that a slow spell of the machine falls on all of them. A small run comes
        before each timed one: the JVM goes on compiling and collecting for the job before."""
        small = self.work.corpus(kind, min(self.rows, WARM_UP_ROWS))

        def warmed(job: Callable[[Path], object], corpus: Path) -> float:
            self._timed(partial(job, small))
            return self._timed(partial(job, corpus))

        corpora = [self.work.corpus(kind, rows or self.rows, run) for run in range(self.runs)]
        rounds = [[warmed(job, corpus) for job in jobs.values()] for corpus in corpora]
        self._record_medians([f"{name} {kind}" for name in jobs], rounds)

    def _record_medians(self, names: list[str], rounds: list[list[float]]) -> None:
        runs = dict(zip(names, zip(*rounds, strict=True), strict=True))
        self.work.record({name: median(seconds) for name, seconds in runs.items()})
        self.work.record({f"{name} runs": np.round(seconds, 2).tolist() for name, seconds in runs.items()})

    def _model(self, method: str, kind: str = "long") -> Path:
        self.spark  # noqa: B018  (commands then share this session)
        if kind == "cyrillic":
            return self.work.model(method, name=kind, vectors=self.work.word_table(cyrillic=True))
        corpus = ("--input", self.work.corpus("long", self.rows)) if method == "sif" else ()
        return self.work.model(method, *corpus)

    def _ours(self, model: Path, *flags: object) -> Callable[[Path], object]:
        return lambda corpus: command(*self._encode(model, corpus), *flags, on_spark=True)

    def _encode(self, model: Path, corpus: Path) -> list[object]:
        return ["encode", "--model", model, "--input", corpus, "--output", self.work.output]

    def _through_spark(self, transform: peers.Transform) -> Callable[[Path], object]:
        return lambda corpus: peers.write(transform(peers.read(self.spark, corpus)), self.work.output)

    def _floor(self, model: Path, kind: str) -> Callable[[Path], object]:
        """The kernel and pyarrow's writer on one core, with the texts already in memory."""
        encoder = Encoder.load(model)
        corpora = {self.work.corpus(kind, self.rows, run) for run in range(self.runs)}
        corpora.add(self.work.corpus(kind, min(self.rows, WARM_UP_ROWS)))
        loaded = {corpus: texts_of(corpus) for corpus in corpora}
        schema = pa.schema([("features", pa.list_(pa.field("element", pa.float32(), nullable=False)))])
        plain = {"use_dictionary": False, "write_statistics": False, "compression": "none"}
        plain["write_batch_size"] = 1 << 18

        def run(corpus: Path) -> None:
            self.work.output.mkdir()
            with pq.ParquetWriter(self.work.output / "floor.parquet", schema, **plain) as writer:
                for start in range(0, len(loaded[corpus]), 10_000):
                    matrix = encoder.encode(loaded[corpus][start : start + 10_000])
                    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * encoder.width
                    column = pa.ListArray.from_arrays(offsets, matrix.reshape(-1), schema.types[0])
                    writer.write_table(pa.table([column], schema=schema))

        return run

    def encoding(self, kinds: tuple[str, ...] = ("short", "long")) -> None:
        for kind in kinds:
            model, table = self._model("mean", kind), self.work.word_table(cyrillic=kind == "cyrillic")
            transforms = {name: peer(self.spark, table) for name, peer in peers.PEERS.items()}
            self._check_peers_agree(Encoder.load(model), transforms, kind)
            jobs = {"mean": self._ours(model), "floor": self._floor(model, kind)}
            jobs["mllib"] = self._through_spark(transforms["mllib"])
            if kind in ("short", "long"):
                jobs |= {method: self._ours(self._model(method)) for method in ("sif", "ica+ggd-fv")}
                jobs["pandas"] = self._through_spark(transforms["pandas"])
            if kind == "long":
                jobs["dataframe"] = self._through_spark(partial(encode, model=Encoder.load(model)))
            self._warm(kind, jobs)

    def awkward(self) -> None:
        """Texts that no memo or ASCII path can flatter."""
        self.encoding(("fresh", "cyrillic"))

    def _check_peers_agree(self, encoder: Encoder, transforms: dict[str, peers.Transform], kind: str) -> None:
        """On texts of plain words, where all three split alike."""
        sample = texts_of(self.work.corpus(kind, min(self.rows, WARM_UP_ROWS)))[:200].to_pylist()
        words = [re.findall("[a-z0-9а-я]+", text.lower()) for text in sample]
        vocabulary = pq.read_table(self.work.word_table(kind == "cyrillic"), columns=["word"])["word"]
        known = set(vocabulary.to_pylist())
        plain = [" ".join(word for word in text if word in known) for text in words]
        frame = self.spark.createDataFrame(list(enumerate(plain)), "label int, text string")
        for transform in transforms.values():
            found = [row.features for row in sorted(transform(frame).collect())]
            np.testing.assert_allclose(found, encoder.encode(plain), atol=1e-4, equal_nan=False)

    def commands(self) -> None:
        """Whole commands, from Python's start to its end."""
        for kind in ("short", "long"):
            corpus, table = self.work.corpus(kind, self.rows), self.work.word_table()
            lines = {"mean": [*COMMAND, *self._encode(self.work.model("mean"), corpus), *ON_SPARK]}
            for name in peers.PEERS:
                lines[name] = [
                    sys.executable,
                    "-m",
                    "benchmarks.peers",
                    name,
                    table,
                    corpus,
                    self.work.output,
                ]
            for name, line in lines.items():
                seconds = median(self._timed(partial(time_command, line)) for _ in range(self.runs))
                self.work.record({f"{name} {kind} command": seconds})
        fit, encode = self._sif_commands()
        for name, line in (("fit", fit), ("encode", encode)):
            job = partial(
                time_command,
                [*COMMAND, *line[:1], *ON_SPARK, *line[1:], self.work.corpus("yahoo", self.fit_rows)],
            )
            self.work.record({f"{name} sif command": median(self._timed(job) for _ in range(self.runs))})

    def model2vec(self) -> None:
        """Each run has a newly loaded encoder that has seen one short text, so its memo is empty."""
        peer = minilm_in_model2vec()
        theirs = partial(peer.encode, max_length=None)
        model = self.work.model("mean", name="minilm", vectors=MINILM)
        for kind in ("short", "long", "fresh"):
            texts = texts_of(self.work.corpus(kind, self.rows))[:ONE_CORE_ROWS].to_pylist()
            np.testing.assert_allclose(
                Encoder.load(model).encode(texts[:500]), theirs(texts[:500]), atol=1e-5
            )
            rounds = []
            for _ in range(3 * self.runs):  # they take turns, and a run is short
                (ours := Encoder.load(model).encode)(["café"])
                rounds.append([self._timed(partial(encode, texts)) for encode in (ours, theirs)])
            self._record_medians([f"encoder {kind}", f"model2vec {kind}"], rounds)
        self.work.record({"one core rows": len(texts)})

    def _sif_commands(self) -> tuple[list[object], list[object]]:
        """Fitting and encoding, each but for the corpus's path."""
        corpus = [
            "--columns=label,a,b,c",
            "--text=a",
            "--text=b",
            "--text=c",
            "--escaped-newlines",
            "--input",
        ]
        fit = ["fit", "--vectors", self.work.vectors, "--model", self.work.output, *corpus]
        return fit, ["encode", "--model", self._model("sif"), "--output", self.work.output, *corpus]

    def sif(self) -> None:
        fit, encode = self._sif_commands()
        jobs = {
            "fit sif": partial(command, *fit, on_spark=True),
            "encode sif": partial(command, *encode, on_spark=True),
        }
        self._warm("yahoo", jobs, self.fit_rows)

    def ica(self, rounds: int = 30) -> None:
        from sklearn.decomposition import FastICA

        from sparkpool.vectors import read_vectors

        self.spark  # noqa: B018  (commands then share this session)
        with tempfile.TemporaryDirectory() as scratch:
            matrix = np.load(read_vectors(self.work.vectors, Path(scratch)).matrix_file)
        fit = ("fit", "--vectors", self.work.vectors, "--method", "ica", "--model", self.work.output)
        ours, theirs = [], []
        for seed in range(self.runs):
            ours.append(
                self._timed(partial(command, *fit, "--ica-rounds", rounds, "--seed", seed + 1, on_spark=True))
            )
            ran = command("inspect", self.work.output)["fitted"]["transform"]["rounds"]
            peer = FastICA(max_iter=ran, tol=0, whiten_solver="eigh", random_state=seed)
            with warnings.catch_warnings(action="ignore"):
                theirs.append(seconds_of(partial(peer.fit, matrix)))
        self.work.record({"fit ica": median(ours), "FastICA": median(theirs), "ica rounds": ran})


def main() -> None:
    parts = ["encoding", "awkward", "sif", "ica", "model2vec", "commands"]
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--rows", type=int, default=400_000)
    parser.add_argument("--fit-rows", type=int, default=1_400_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--only", nargs="*", choices=parts, default=parts)
    flags = parser.parse_args()
    os.environ.update(TOKENIZERS_PARALLELISM="false", RAYON_NUM_THREADS="1")  # model2vec gets one core too
    work = Workspace(flags)
    speed = Speed(work, flags.rows, flags.fit_rows, flags.runs)
    for part in flags.only:
        getattr(speed, part)()
    shutil.rmtree(work.output, ignore_errors=True)
    results = work.record({"rows": flags.rows, "cores": os.cpu_count(), "hardware": hardware()})
    print(f"{results['hardware']}; {flags.rows:,} rows; median of {flags.runs}; vectors {work.vectors}\n")
    print(speed_report.tables(results))
    speed_report.draw(results, work.folder / "speed.png")


if __name__ == "__main__":
    main()
