"""The list of commands.

Each is a module `sparkpool.commands.NAME`, which is imported only when it is used. The module defines the
class `NameSettings`, the function `NAME(settings, context)`, and `describe(summary)` for the printed lines.
"""

from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from sparkpool.commands.common.context import Context, Summary
from sparkpool.commands.common.settings import Settings


@dataclass(frozen=True)
class Command:
    name: str
    help: str
    example: str
    uses_spark: bool = True

    @property
    def _module(self) -> ModuleType:
        return import_module(f"sparkpool.commands.{self.name}")

    @property
    def settings(self) -> type[Settings]:
        return getattr(self._module, f"{self.name.capitalize()}Settings")

    def run(self, settings: Settings, context: Context) -> Summary:
        return getattr(self._module, self.name)(settings, context)

    def describe(self, summary: Summary) -> list[str]:
        return self._module.describe(summary)


COMMANDS = {
    command.name: command
    for command in (
        Command(
            "fit",
            "fit a model from word vectors and a corpus",
            "--vectors glove.txt --method sif --input posts.csv --text body --model model",
        ),
        Command(
            "encode",
            "encode a corpus to Parquet features",
            "--model model --input posts.csv --text title --text body --output features",
        ),
        Command(
            "stream",
            "encode the files that arrive in a folder, each once",
            "--model model --input inbox --text body --output features --once",
        ),
        Command("compact", "merge a stream's small batches into large files", "features", uses_spark=False),
        Command("delete", "erase rows, or drop whole days", "features --column user --values leavers.txt"),
        Command(
            "train",
            "train a classifier from text, or any learner on features",
            "--input posts.csv --text body --label topic --predictor predictor",
        ),
        Command(
            "topics",
            "find and name the topics of texts that have no labels",
            "--input posts.csv --text body --topics 20 --predictor topics --report report",
        ),
        Command(
            "evaluate",
            "score a predictor on labelled texts or features, and write a report",
            "--predictor predictor --input test.csv --text body --report report",
        ),
        Command(
            "predict",
            "predict from raw text to Parquet",
            "--predictor predictor --input new.csv --text body --output predictions",
        ),
        Command(
            "filter",
            "keep the rows that a predictor scores highest",
            "--predictor quality --input crawl --keep-share 0.2 --output best --output-format jsonl",
        ),
        Command(
            "match",
            "find each row's most similar rows, in another corpus or in its own",
            "--input shop-a.csv --against shop-b.csv --id id --top 5 --output matches",
        ),
        Command(
            "run", "fit, encode, train and evaluate from one file", "conf/ag_news.toml --method sif pca+mean"
        ),
        Command(
            "inspect", "show what a folder holds, and check that it is whole", "features", uses_spark=False
        ),
        Command("demo", "run everything on texts that are already on this machine", "--folder demo"),
    )
}
