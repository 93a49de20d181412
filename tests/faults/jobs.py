"""The jobs of the fault run: a command, what a reader may see while it is cut short, and the end result."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from sparkpool import read_features
from sparkpool.engine.interface import InlineEngine
from sparkpool.model.fitting import fit_encoder
from sparkpool.model.options import FitOptions

WORDS, WIDTH = 200, 128
FILE_ROWS = 4000  # enough for two tasks
KINDS = ("encode", "overwrite", "days", "stream", "write_stream")


@dataclass
class Job:
    kind: str
    command: list
    output: Path
    views: list  # sets of ids that a reader may find, the end result last; None stands for no folder
    steps: int  # moments before and after renames, in a run with no fault


def words_of(ids):
    return ids % WORDS, ids // WORDS % WORDS, ids // WORDS**2 % WORDS


class Jobs:
    """Makes new input for each job. Ids never repeat, so old rows cannot pass for new ones."""

    def __init__(self, folder, outputs, file_rows=FILE_ROWS):
        self.folder, self.outputs, self._numbers = folder, outputs, itertools.count()
        self.table = np.random.default_rng(0).normal(size=(WORDS, WIDTH)).round(3)
        folder.mkdir()
        lines = (f"w{word} {' '.join(map(str, row))}\n" for word, row in enumerate(self.table))
        (folder / "vectors.txt").write_text("".join(lines))
        self.encoder = fit_encoder(str(folder / "vectors.txt"), FitOptions("mean"), InlineEngine())
        self.encoder.save(folder / "model")
        self._held, self._days, self.file_rows = {}, {}, file_rows

    def _file(self, place):
        number = next(self._numbers)
        ids = np.arange(self.file_rows) + number * self.file_rows
        rows = (f"{id},{f'w{a} w{b} w{c} ' * 12}\n" for id, a, b, c in zip(ids, *words_of(ids), strict=True))
        place.mkdir(parents=True, exist_ok=True)
        (place / f"{number:05}.csv").write_text("id,text\n" + "".join(rows))
        return set(ids.tolist())

    def make(self, kind, writer):
        name, model = "stream" if kind in ("compact", "delete") else kind, self.folder / "model"
        name += f"-{next(self._numbers)}" * (kind == "encode")
        output, old = self.outputs / name, self._held.get(name)
        source = self.folder / (name if "stream" in name else f"input-{next(self._numbers)}")
        flags = ["--model", model, "--input", source, "--output", output, "--id", "id", "--writer", writer]
        if kind == "compact":
            job = Job(kind, ["compact", output], output, [old], steps=12)
        elif kind == "delete":
            gone = sorted(old)[next(self._numbers) % 50 :: 97]
            (values := self.folder / "values.txt").write_text("".join(f"{id}\n" for id in gone))
            job = Job(
                kind,
                [kind, output, "--column", "id", "--values", values],
                output,
                [old, old - set(gone)],
                steps=12,
            )
        elif "stream" in kind:
            views = [None, set()] if old is None else [old]
            first, second = self._file(source), self._file(source)
            views += [views[-1] | first, views[-1] | second, views[-1] | first | second]
            command = ["stream", *flags, "--once", "--max-files", 1]
            if kind == "write_stream":
                command = [kind, model, source, output, writer]
            job = Job(kind, command, output, views, steps=20 if kind == "stream" else 16)
        elif kind == "days":
            for day in (next(self._numbers) % 2, 2 + next(self._numbers) % 3):
                self._days[day] = self._file(source / f"day={day}")
            command = ["encode", *flags, "--partition-by", "day", "--overwrite"]
            job = Job(kind, command, output, [old, set().union(*self._days.values())], steps=10 if old else 6)
        else:
            new = set().union(*(self._file(source) for _ in range(4)))
            command = ["encode", *flags, *["--overwrite"] * (kind == "overwrite")]
            job = Job(kind, command, output, [old, new], steps=10 if old else 6)
        self._held[name] = job.views[-1]
        return job

    def _ids(self, ids, vectors):
        ids = np.array(ids, int)
        assert len(set(ids.tolist())) == len(ids), "an id came out twice"
        expected = sum(self.table[words] for words in words_of(ids)) / 3
        np.testing.assert_allclose(vectors, expected, rtol=0, atol=1e-5, equal_nan=False)
        return set(ids.tolist())

    def seen_by_pandas(self, job):
        if not job.output.exists():
            return None
        frame = pd.read_parquet(job.output)
        return self._ids(frame.id, np.stack(frame.features)) if len(frame) else set()

    def check_meanwhile(self, job):
        """Returns what a reader found, in a word."""
        seen = self.seen_by_pandas(job)
        assert seen in job.views, f"{job.output} holds a part of a result"
        return "new" if seen == job.views[-1] else "old" if seen == job.views[0] else "whole batches"

    def check_end(self, job):
        assert self.seen_by_pandas(job) == job.views[-1], "pandas finds other ids"
        matrix, columns = read_features(job.output)
        assert self._ids(columns.id, matrix) == job.views[-1], "the manifest lists other ids"
