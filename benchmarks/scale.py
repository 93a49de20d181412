"""How time and memory grow with the rows, one huge text and a huge table. Needs 25 GB of disk."""

import argparse
import json
import shutil
from pathlib import Path

import numpy as np

from benchmarks import corpora
from benchmarks.measure import Usage, memory_of, run_measured
from benchmarks.workspace import COMMAND, Workspace, add_flags
from sparkpool import Encoder

YAHOO_ROWS = 1_400_000
YAHOO_SETTINGS = ("--config", Path(__file__).parents[1] / "conf" / "yahoo.toml")


def figures(usage: Usage) -> dict[str, float]:
    sizes = {"PSS GB": usage.pss / 1e9, "private GB": usage.private / 1e9, "seconds": usage.seconds}
    return {name: round(value, 2) for name, value in sizes.items()}


def encode(work: Workspace, model: Path, corpus: Path, *flags: object, **options: object) -> Usage:
    shutil.rmtree(work.output, ignore_errors=True)
    line = [
        *COMMAND,
        "encode",
        *flags,
        "--model",
        model,
        "--input",
        corpus,
        "--output",
        work.output,
        "--json",
    ]
    return run_measured(line, **options)


def yahoo(work: Workspace) -> None:
    """conf/yahoo.toml on a tenth of Yahoo's size and on all of it."""
    corpus, model = work.corpus("yahoo", YAHOO_ROWS), work.folder / "model-yahoo"
    fit = [*COMMAND, "fit", *YAHOO_SETTINGS, "--vectors", work.vectors, "--input", corpus, "--model", model]
    if not model.exists():
        work.record({"yahoo fit": figures(run_measured(fit))})
    for rows in (YAHOO_ROWS // 10, YAHOO_ROWS):
        usage = encode(work, model, work.corpus("yahoo", rows), *YAHOO_SETTINGS)
        summary = json.loads(usage.output)
        work.record(
            {f"yahoo encode {summary['rows']}": figures(usage) | {"rate": summary["rows_per_second"]}}
        )


def sharing(work: Workspace) -> None:
    """The table's pages as each worker counts them (RSS), and as they are in memory (PSS)."""
    peak = {"workers": 0, "Rss": 0, "Pss": 0}

    def watch(pids: list[int]) -> None:
        sizes = [size for pid in pids[1:] if (size := memory_of(pid, ".arrow")).get("Rss")]
        totals = {name: sum(size[name] for size in sizes) for name in ("Rss", "Pss")}
        if totals["Rss"] > peak["Rss"]:
            peak.update(totals, workers=len(sizes))

    encode(work, work.model("mean"), work.corpus("long", 400_000), "--master", "local[4]", watch=watch)
    work.record({"table in workers": peak})


def huge_text(work: Workspace) -> None:
    def make(path: Path) -> None:
        spliced = corpora.splice(corpora.real_texts(work.data, corpora.LONG), corpora.LONG, seed=1)
        huge = " ".join(next(spliced)[1] for _ in range(150_000))[:50_000_000].replace('"', "")
        path.write_bytes(short.read_bytes() + f'"1","{huge}"\n'.encode())

    short = work.corpus("long", 30_000)
    for name, corpus in (("without", short), ("with", work.made("huge-text.csv", make))):
        work.record({f"{name} a 50 MB text": figures(encode(work, work.model("mean"), corpus))})


def huge_table(work: Workspace, words: int = 3_000_000, width: int = 300) -> None:
    """The size of GoogleNews word2vec. The corpus's words come first, so that its texts are known."""

    def make(path: Path) -> None:
        real, random = work.corpus_words(), np.random.default_rng(0)
        with path.open("wb") as file:
            file.write(f"{words} {width}\n".encode())
            for start in range(0, words, 10_000):
                block = random.laplace(size=(10_000, width)).astype(np.float32)
                for number, row in enumerate(block, start):
                    word = real[number] if number < len(real) else f"made{number}up"
                    file.write(word.encode() + b" " + row.tobytes() + b"\n")

    vectors, model = work.made("huge.bin", make), work.folder / "model-huge"
    fit = [*COMMAND, "fit", "--vectors", vectors, "--method", "pca+ggd-fv", "--model", model, "--overwrite"]
    work.record({"3M words fit": figures(run_measured(fit))})
    usage = encode(work, model, work.corpus("long", 400_000))
    work.record({"3M words encode": figures(usage) | {"width": Encoder.load(model).width}})
    vectors.unlink()
    shutil.rmtree(model)


def main() -> None:
    parts = {part.__name__: part for part in (yahoo, sharing, huge_text, huge_table)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_flags(parser)
    parser.add_argument("--only", nargs="*", choices=parts, default=list(parts))
    flags = parser.parse_args()
    work = Workspace(flags)
    for name in flags.only:
        parts[name](work)
    shutil.rmtree(work.output, ignore_errors=True)


if __name__ == "__main__":
    main()
