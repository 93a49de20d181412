"""Methods, written as weighting+transform+pooling, and the options of a fit."""

from dataclasses import dataclass
from numbers import Integral

from sparkpool.errors import SparkpoolError, did_you_mean

WEIGHTINGS = ("sif", "idf")
TRANSFORMS = ("scale", "pca", "ica", "zipf")
POOLINGS = ("mean", "gaussian-fv", "ggd-fv")

_GRAMMAR = (
    f"A method joins, with '+' and in this order, a weighting ({', '.join(WEIGHTINGS)}), a transform "
    f"({', '.join(TRANSFORMS)}) and a pooling ({', '.join(POOLINGS)}); each may be left out."
)


@dataclass(frozen=True)
class Method:
    weighting: str | None
    transform: str | None
    pooling: str

    @classmethod
    def parse(cls, text: str) -> "Method":
        parts = [part.strip().lower() for part in text.split("+")]
        known = WEIGHTINGS + TRANSFORMS + POOLINGS
        for part in parts:
            if part not in known:
                raise SparkpoolError(
                    f"The method has an unknown part {part!r}.{did_you_mean(part, known)} {_GRAMMAR}"
                )
        weighting, transform, pooling = (
            parts.pop(0) if parts and parts[0] in choices else None
            for choices in (WEIGHTINGS, TRANSFORMS, POOLINGS)
        )
        if parts:
            raise SparkpoolError(f"In the method {text!r}, {parts[0]!r} is out of place. {_GRAMMAR}")
        return cls(weighting, transform, pooling or "mean")

    def __str__(self) -> str:
        pooling = None if self.pooling == "mean" and self.weighting else self.pooling
        return "+".join(part for part in (self.weighting, self.transform, pooling) if part)


@dataclass(frozen=True)
class FitOptions:
    """Everything but the data that decides a model; docs/methods.md explains each."""

    method: str = "sif"
    dimensions: int | None = None
    sif_a: float = 1e-3
    remove_components: int | None = None
    normalize: bool = False
    keep_case: bool = False
    max_words: int | None = None
    corpus_words: bool = False
    ica_rounds: int = 100
    seed: int = 0
    tfidf: bool = False

    def __post_init__(self) -> None:
        # Spell out the defaults, so that two ways of asking for one model compare as equal.
        method = Method.parse(self.method)
        object.__setattr__(self, "method", str(method))
        if self.remove_components is None:
            object.__setattr__(
                self, "remove_components", int((method.weighting, method.pooling) == ("sif", "mean"))
            )
        lowest = {"dimensions": 1, "remove_components": 0, "max_words": 1, "ica_rounds": 1, "seed": 0}
        for name, bound in lowest.items():
            if (value := getattr(self, name)) is None:
                continue
            if not isinstance(value, Integral) or int(value) < bound:
                flag = name.replace("_", "-")
                raise SparkpoolError(f"--{flag} must be a whole number, {bound} or more, not {value!r}.")
            object.__setattr__(self, name, int(value))  # NumPy's integers are not JSON
        if not 0 < self.sif_a < float("inf"):
            raise SparkpoolError(f"--sif-a must be a number above 0, not {self.sif_a}.")
        if self.remove_components and method.pooling != "mean":
            raise SparkpoolError(
                f"--remove-components is for the mean pooling only. Leave it out for {method}."
            )
        if self.dimensions and method.transform in (None, "scale"):
            raise SparkpoolError(f"--dimensions needs pca, ica or zipf in the method, and {method} has none.")

    @property
    def parts(self) -> Method:
        return Method.parse(self.method)

    @property
    def needs_frequencies(self) -> bool:
        return self.parts.weighting == "sif" or self.parts.transform == "zipf"

    def needs_corpus(self, has_counts: bool) -> str | None:
        """Why the fit needs a corpus and the way out, or None if it does not."""
        if self.parts.weighting == "idf" or self.tfidf:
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
