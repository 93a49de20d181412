"""Importing this loads all that a driver of the embedded fault run needs, compiled code included."""

import tempfile
from pathlib import Path

from sparkpool.cli.commands import COMMANDS
from sparkpool.engine.interface import InlineEngine
from sparkpool.sources.files import ReadOptions, list_files, open_corpus
from tests.faults.jobs import Jobs

for name in ("encode", "stream", "compact", "delete"):
    COMMANDS[name].settings.model_rebuild()
with tempfile.TemporaryDirectory() as folder:
    jobs = Jobs(Path(folder) / "inputs", Path(folder) / "outputs", file_rows=1)
    jobs.encoder.encode(["w1"])
    source = jobs.make("encode", "arrow").command[4]
    corpus = open_corpus(list_files(str(source)), ReadOptions(), ["text"], InlineEngine())
    list(corpus.reader.read(corpus.splits[0], ["text"]))
