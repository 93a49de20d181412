"""Whether `explain` ranks the words that matter, and what it costs. docs/reasons.md has the results.

python -m benchmarks.explaining --data DIR --work DIR

The peer leaves each word out of the whole text in turn, through `Predictor.scores` alone.
"""

import argparse
import re
import time
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.labelled_sets import SETS, load_set
from benchmarks.measure import folder_for_this_code, hardware
from sparkpool import Predictor, TextClassifier

VECTORS = "hf:sentence-transformers/all-MiniLM-L6-v2"
TRAINING_ROWS, TEST_ROWS, REMOVED = 3000, 300, 3
WORD = re.compile(r"\w+(?:['’]\w+)*|[^\w\s]")


def without(text: str, words: list[str]) -> str:
    return WORD.sub(lambda match: "" if match[0].lower() in words else match[0], text)


def by_leaving_out(predictor: Predictor, text: str, answer: int) -> list[str]:
    words = list(dict.fromkeys(WORD.findall(text.lower())))
    scores = predictor.scores([without(text, [word]) for word in words])[:, answer]
    return [words[place] for place in np.argsort(scores)[:REMOVED]]


def measure(predictor: Predictor, texts: list[str]) -> str:
    scores = predictor.scores(texts)
    rows, answers = np.arange(len(texts)), scores.argmax(axis=1)

    def mean_fall(removed: list[list[str]]) -> float:
        shortened = predictor.scores([without(*each) for each in zip(texts, removed, strict=True)])
        return float(np.mean(scores[rows, answers] - shortened[rows, answers]))

    started = time.process_time()
    explained = predictor.explain(texts)
    between = time.process_time()
    for _ in range(10):
        predictor.predict(texts)
    explaining, predicting = between - started, (time.process_time() - between) / 10

    own = mean_fall([[reason["word"] for reason in reasons[:REMOVED]] for reasons in explained])
    peer = mean_fall([by_leaving_out(predictor, *each) for each in zip(texts, answers, strict=True)])
    words = np.mean([len(text.split()) for text in texts])
    cost = f"{len(texts) / explaining:,.0f} | {explaining / predicting:.0f}"
    return f"{words:.0f} | {own:.3f} | {peer:.3f} | {own / peer:.2f} | {cost}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument(
        "--work", type=folder_for_this_code, required=True, help="trained predictors stay here"
    )
    arguments = parser.parse_args()
    print(hardware())
    print("| | Words a text | Fall by explain | Fall by the peer | Ratio | Texts a second | Times predict |")
    for name in (name for name in SETS if name not in ("Japanese", "GoEmotions")):
        task, folder = load_set(arguments.data, name), arguments.work / name
        if not folder.exists():
            rows = task.train.sample(TRAINING_ROWS, random_state=0)
            TextClassifier(VECTORS).fit(rows["text"], rows["label"]).predictor_.save(folder)
        texts = task.test["text"].sample(TEST_ROWS, random_state=0).tolist()
        print(f"| {name} | {measure(Predictor.load(folder), texts)} |", flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
