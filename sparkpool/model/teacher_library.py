"""Running a teacher through the sentence-transformers library, in this process, on a GPU if there is one."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.model.teacher_progress import report_progress
from sparkpool.progress import log
from sparkpool.store.location import Location
from sparkpool.vectors.file_bytes import Unreadable
from sparkpool.vectors.hub import Files

_TEXTS_A_STEP = 256  # between two reports of progress


def check_library(reason: str) -> None:
    """`reason` says why the model needs the library, as in "it has no ONNX file"."""
    if find_spec("sentence_transformers") is None:
        raise Unreadable(
            f"It must run through sentence-transformers, because {reason}. Install that with "
            "`pip install 'sparkpool[sentence-transformers]'`, or give an ONNX export of the model, or its "
            "vectors with --teacher-column."
        )


class LibraryTeacher:
    def __init__(self, files: Files, prefix: str | None, work: Path) -> None:
        # The library gets a folder of the files that were found, so it never asks the hub for others.
        folder = Location.of(work / "teacher")
        for name, file in files.items():
            (folder / name).parent.make_folder()
            file.link_to(folder / name)
        with _library_errors():
            from sentence_transformers import SentenceTransformer

            # With no device named, the library takes a GPU if there is one.
            with _without_progress_bars():
                model = SentenceTransformer(folder.path, local_files_only=True, trust_remote_code=False)
            self._model = model
            self.tokenizer_json: str = getattr(model.tokenizer, "backend_tokenizer", model.tokenizer).to_str()
        self.prefix: str = (model.prompts.get(model.default_prompt_name) or "") if prefix is None else prefix
        self.pooling = "sentence-transformers"
        self.max_tokens: float = model.max_seq_length or float("inf")
        log.info("The teacher runs through sentence-transformers, on the device %s.", model.device)

    def embed(self, texts: Sequence[str], label: str) -> np.ndarray:
        order = np.argsort(
            [len(text) for text in texts], kind="stable"
        )  # so that batches need little padding
        steps = np.split(order, range(_TEXTS_A_STEP, len(order), _TEXTS_A_STEP))
        steps = [steps[place] for place in np.random.default_rng(0).permutation(len(steps))]  # an even pace
        started, vectors = time.monotonic(), list[np.ndarray]()
        for step in steps:
            report_progress(label, len(vectors), len(steps), started)
            with _library_errors():
                batch = [texts[place] for place in step]
                vectors.append(self._model.encode(batch, prompt=self.prefix, show_progress_bar=False))
        report_progress(label, len(steps), len(steps), started)
        return np.concatenate(vectors).astype(np.float32)[np.argsort(np.concatenate(steps))]

    def input_table(self, tokens: int) -> np.ndarray:
        """Return the model's own embedding table, which has a row for each of its `tokens`."""
        from torch import nn

        for module in self._model.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.num_embeddings >= tokens:
                return module.weight.detach()[:tokens].float().cpu().numpy()
        raise SparkpoolError("The teacher has no table of token vectors to start from. Give --vectors too.")


@contextmanager
def _library_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # PyTorch and transformers raise errors of every kind
        reason = " ".join(str(error).split())[:300].rstrip(". ")
        raise SparkpoolError(
            f"sentence-transformers cannot run the teacher ({reason}). Fetch the model again, upgrade that "
            "library, or give the model's vectors with --teacher-column."
        ) from error


@contextmanager
def _without_progress_bars() -> Iterator[None]:
    """The bars of transformers would be drawn through sparkpool's own, and into log files."""
    from transformers.utils import logging

    were_enabled = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        if were_enabled:
            logging.enable_progress_bar()
