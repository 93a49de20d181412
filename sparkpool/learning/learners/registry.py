"""The learners by name, and fitted learners as JSON and named arrays."""

from dataclasses import fields
from typing import Any

import numpy as np

from sparkpool.errors import SparkpoolError
from sparkpool.learning.familiarity import Familiarity
from sparkpool.learning.learners.ensembles import Blend, Stack
from sparkpool.learning.learners.learner import Learner
from sparkpool.learning.learners.linear import Linear, Logistic, Ridge, Svm
from sparkpool.learning.learners.neighbours import Knn, Neighbours
from sparkpool.learning.learners.nonlinear import Forest, Krf, Mlp, Network, Pair, PairScore
from sparkpool.learning.learners.text_linear import TextLinear
from sparkpool.learning.overlap import TrainingTexts

LEARNERS: dict[str, type[Learner]] = {
    "svm": Svm,
    "logistic": Logistic,
    "knn": Knn,
    "ridge": Ridge,
    "krf": Krf,
    "mlp": Mlp,
    "pair": Pair,
    "pair-score": PairScore,
}

# A stored predictor can name only these, so that loading one runs no other code.
_KINDS: dict[str, Any] = {
    fitted.kind: fitted
    for fitted in (Linear, Neighbours, Stack, Blend, Forest, Network, TextLinear, TrainingTexts, Familiarity)
}


def describe(value: Any, arrays: dict[str, np.ndarray], name: str = "learner") -> Any:
    """A fitted learner as JSON. Its arrays go into `arrays`."""
    if isinstance(value, np.ndarray):
        arrays[name] = np.ascontiguousarray(value)
        return {"array": name}
    if isinstance(value, list | tuple):
        return [describe(item, arrays, f"{name}.{number}") for number, item in enumerate(value)]
    if type(value) in _KINDS.values():
        own = {f.name: describe(getattr(value, f.name), arrays, f"{name}.{f.name}") for f in fields(value)}
        return {"kind": value.kind, **own}
    return value


def restore(described: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The inverse of `describe`."""
    if isinstance(described, list):
        return [restore(item, arrays) for item in described]
    if not isinstance(described, dict):
        return described
    if "kind" not in described:
        return arrays[described["array"]]
    if described["kind"] not in _KINDS:
        raise SparkpoolError(f"This sparkpool has no learner of the kind {described['kind']!r}. Upgrade it.")
    own = {name: restore(value, arrays) for name, value in described.items() if name != "kind"}
    return _KINDS[described["kind"]](**own)
