"""The options of a fit, declared once.

The flags, the TOML keys, and the parameters of `TextPooler` and `PoolingVectorizer` are all generated from
these fields.
"""

import os
from dataclasses import asdict, dataclass, field, fields
from numbers import Integral
from typing import Any

from sparkpool.errors import SparkpoolError
from sparkpool.model.method import Method
from sparkpool.vectors.hub import shown

TEACHER_ROWS = 50_000


def _option(default: Any, placeholder: str, help: str, **more: Any) -> Any:
    """A field with its help text. `lowest` is an integer's minimum.

    `dense=False` hides an option from `TextPooler` and `PoolingVectorizer`, which output only dense features.
    """
    return field(default=default, metadata={"placeholder": placeholder, "help": help, "dense": True, **more})


@dataclass(frozen=True)
class FitOptions:
    """Everything besides the data that determines a model. docs/methods.md explains each option."""

    method: str = _option("sif", "METHOD", "weighting+transform+pooling, as in sif, pca+mean or ica+ggd-fv")
    dimensions: int | None = _option(None, "N", "how many directions pca, ica or zipf keep", lowest=1)
    sif_a: float = _option(1e-3, "A", "SIF's smoothing: a word weighs a / (a + p)")
    remove_components: int | None = _option(
        None, "K", "common components to remove; 1 for sif, else 0", lowest=0
    )
    normalize: bool = _option(False, "", "scale mean vectors to unit length")
    keep_case: bool = _option(False, "", "look a word up as written before trying it in lower case")
    unescape_html: bool = _option(False, "", "read HTML entities, such as &quot;, as their characters")
    max_words: int | None = _option(None, "N", "keep only the N commonest words", lowest=1)
    corpus_words: bool = _option(False, "", "keep only the words that occur in the corpus")
    ica_rounds: int = _option(100, "N", "the most rounds that ICA runs", lowest=1)
    seed: int = _option(0, "N", "seeds ICA's start and the teacher's sample", lowest=0)
    teacher: str | None = _option(
        None, "SOURCE", "distil this sentence model into the embedding table: hf:ORG/NAME, or a folder"
    )
    teacher_prefix: str | None = _option(
        None, "TEXT", "put this before each text that the teacher reads, such as 'query: ' for e5"
    )
    teacher_column: str | None = _option(
        None, "COL", "distil the vectors in this column into the embedding table"
    )
    teacher_rows: int | None = _option(
        None, "N", f"how many texts to teach with (default: {TEACHER_ROWS})", lowest=100
    )
    tfidf: bool = _option(
        False,
        "",
        "also fit the idf of words and bigrams, for a sparse column beside the features",
        dense=False,
    )

    def __post_init__(self) -> None:
        # Resolve the defaults, so that two ways of asking for the same model compare as equal.
        method = Method.parse(self.method)
        object.__setattr__(self, "method", str(method))
        if self.remove_components is None:
            object.__setattr__(
                self, "remove_components", int((method.weighting, method.pooling) == ("sif", "mean"))
            )
        if self.is_taught:
            object.__setattr__(self, "normalize", True)
            if self.teacher_rows is None:
                object.__setattr__(self, "teacher_rows", TEACHER_ROWS)
        if self.teacher is not None:
            object.__setattr__(self, "teacher", os.fspath(self.teacher))
        for name, bound in ((option.name, option.metadata.get("lowest")) for option in fields(self)):
            if bound is None or (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Integral) or int(value) < bound:
                flag = name.replace("_", "-")
                raise SparkpoolError(f"--{flag} must be a whole number, {bound} or more, not {value!r}.")
            object.__setattr__(self, name, int(value))  # JSON cannot hold NumPy's integers.
        if not 0 < self.sif_a < float("inf"):
            raise SparkpoolError(f"--sif-a must be a number above 0, not {self.sif_a}.")
        if self.remove_components and method.pooling != "mean":
            raise SparkpoolError(
                f"--remove-components is for the mean pooling only. Leave it out for {method}."
            )
        if self.dimensions and method.transform in (None, "scale"):
            raise SparkpoolError(f"--dimensions needs pca, ica or zipf in the method, and {method} has none.")
        if self.teacher and self.teacher_column:
            raise SparkpoolError("Give either --teacher or --teacher-column, not both.")
        if self.teacher_prefix is not None and not self.teacher:
            raise SparkpoolError("--teacher-prefix needs --teacher.")
        if self.teacher_rows and not self.is_taught:
            raise SparkpoolError("--teacher-rows needs --teacher or --teacher-column.")
        if self.is_taught and method.pooling != "mean":
            raise SparkpoolError(f"Teaching needs the mean pooling. Leave out --method {method}.")

    @property
    def is_taught(self) -> bool:
        return bool(self.teacher or self.teacher_column)

    def record(self) -> dict[str, Any]:
        """The options as a manifest stores them, without any credentials in the teacher's URI."""
        return asdict(self) | {"teacher": self.teacher and shown(self.teacher)}

    @property
    def parsed(self) -> Method:
        return Method.parse(self.method)

    @property
    def needs_frequencies(self) -> bool:
        return self.parsed.weighting == "sif" or self.parsed.transform == "zipf"

    def needs_corpus(self, has_counts: bool) -> str | None:
        """An error message that says why this fit needs a corpus, or None if it needs none."""
        if self.is_taught:
            return "Teaching needs texts. Give a corpus with --input or --table."
        if self.parsed.weighting == "idf" or self.tfidf:
            return "idf counts the texts that hold each word. Give a corpus with --input or --table."
        if self.corpus_words:
            return "--corpus-words keeps the words of a corpus. Give one with --input or --table."
        if self.needs_frequencies and not has_counts:
            counts = "--counts FILE" + (" and --remove-components 0" if self.remove_components else "")
            return (
                f"{self.method} needs word frequencies. Give a corpus with --input or --table, or {counts}."
            )
        if self.remove_components:
            return (
                "The common component is fitted on texts. "
                "Give a corpus with --input or --table, or pass --remove-components 0."
            )
        return None


DENSE_OPTIONS = [option for option in fields(FitOptions) if option.metadata["dense"]]
