"""The public data sets, as DataFrames. docs/results.md says where each comes from and where it goes."""

import csv
from pathlib import Path

import pandas as pd

from sparkpool.errors import SparkpoolError

TOPICS = {"AG News": "ag_news", "Yahoo titles": "yahoo/titles", "Yahoo full": "yahoo/full"}


def find(path: Path) -> Path:
    """The file, or its gzipped copy."""
    for candidate in (path, path.with_name(path.name + ".gz")):
        if candidate.exists():
            return candidate
    raise SparkpoolError(f"There is no {path}. Check --data; docs/results.md lists the files.")


def _tabbed(path: Path, columns: dict[int, str], skip: int = 0) -> pd.DataFrame:
    options = {"sep": "\t", "header": None, "quoting": csv.QUOTE_NONE, "keep_default_na": False, "dtype": str}
    frame = pd.read_csv(find(path), usecols=list(columns), skiprows=skip, skip_blank_lines=False, **options)
    return frame.rename(columns=columns)


def _scored(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame["label"] != ""].astype({"label": float}).reset_index(drop=True)


def sts(data: Path, part: str) -> dict[str, pd.DataFrame]:
    """The subsets of a part like "2012-test", each with the columns first, second and label."""
    subsets = {}
    for file in sorted(find(data / "sts" / part).glob("STS.input.*.txt")):
        name = file.name.removeprefix("STS.input.").removesuffix(".txt")
        labels = file.with_name(f"STS.gs.{name}.txt").read_text().splitlines()
        subsets[name] = _scored(_tabbed(file, {0: "first", 1: "second"}).assign(label=labels))
    return subsets


def sts_benchmark(data: Path, split: str) -> pd.DataFrame:
    return _scored(_tabbed(data / f"sts/stsbenchmark/sts-{split}.csv", {4: "label", 5: "first", 6: "second"}))


def twitter(data: Path) -> pd.DataFrame:
    return _scored(_tabbed(data / "twitter/test.data", {2: "first", 3: "second", 4: "label"}))


def sick(data: Path, split: str) -> pd.DataFrame:
    name = {"train": "train", "dev": "trial", "test": "test_annotated"}[split]
    columns = {1: "first", 2: "second", 3: "label", 4: "entailment"}
    return _scored(_tabbed(data / f"sick/SICK_{name}.txt", columns, skip=1))


def sst(data: Path, split: str) -> pd.DataFrame:
    return _tabbed(data / f"sst/sentiment-{split}", {0: "text", 1: "label"})


def trec_qa(data: Path, split: str) -> pd.DataFrame:
    """first is the question, which is also the group; second is the candidate answer."""
    if split != "train-all":
        frame = pd.read_csv(find(data / f"trecqa/{split}.csv"), keep_default_na=False)
        return frame.rename(columns={"qtext": "first", "atext": "second"})
    questions = pd.read_json(find(data / "trecqa/train-all.jsonl"), lines=True).to_dict("records")
    frame = pd.json_normalize(questions, "candidates", "question")
    return frame.rename(columns={"question": "first", "sentence": "second"})


def topics(data: Path, name: str, split: str) -> pd.DataFrame:
    """In the layout of Zhang et al.: the class, then any number of text fields."""
    fields = pd.read_csv(
        find(data / TOPICS[name] / f"{split}.csv"), header=None, dtype=str, keep_default_na=False
    )
    text = fields[1].str.cat(fields.iloc[:, 2:], sep=" ").str.replace("\\n", "\n")
    return pd.DataFrame({"text": text, "label": fields[0]})


def clinc(data: Path, split: str) -> pd.DataFrame:
    rows = pd.read_json(find(data / "clinc/data_full.json"), typ="series")[split]
    return pd.DataFrame(rows, columns=["text", "label"])


def word_counts(data: Path) -> Path:
    return find(data / "sif/enwiki_vocab_min200.txt")
