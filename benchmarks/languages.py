"""The accuracy and size of default predictors in four languages. docs/learning.md has the results.

python -m benchmarks.languages --data DIR [--teacher]

DIR/languages holds SIB-200. `--teacher` needs sentence-transformers.
"""

import argparse
import tempfile
import time
from pathlib import Path

import pandas as pd

from sparkpool import TextClassifier
from sparkpool.learning.training.table_choice import DEFAULT_TEACHER, DEFAULT_VECTORS, MULTILINGUAL_VECTORS

LANGUAGES = {"English": "eng_Latn", "French": "fra_Latn", "Russian": "rus_Cyrl", "Hindi": "hin_Deva"}


def measure(folder: Path, **options: str) -> dict[str, float]:
    train, test = (pd.read_csv(folder / f"{part}.csv.gz") for part in ("train", "test"))
    started = time.process_time()
    classifier = TextClassifier(**options).fit(train["text"], train["label"])
    seconds = time.process_time() - started
    with tempfile.TemporaryDirectory() as work:
        classifier.predictor_.save(saved := Path(work) / "predictor")
        size = sum(file.stat().st_size for file in saved.iterdir())
    accuracy = classifier.score(test["text"], test["label"])
    return {"accuracy": round(accuracy, 3), "MB": round(size / 1e6, 1), "CPU seconds": round(seconds, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--teacher", action="store_true", help="also teach with the multilingual MiniLM")
    arguments = parser.parse_args()
    tables = {"default": {}, "English table": {"vectors": DEFAULT_VECTORS, "teacher": DEFAULT_TEACHER}}
    if arguments.teacher:
        tables["multilingual teacher"] = {"teacher": MULTILINGUAL_VECTORS}
    for table, options in tables.items():
        for language, name in LANGUAGES.items():
            print(table, language, measure(arguments.data / "languages" / name, **options), flush=True)


if __name__ == "__main__":
    main()
