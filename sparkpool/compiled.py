"""One way to compile a function with numba."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


def compiled(function: F) -> F:
    """Compile on first use, and keep the machine code on disk for other workers where that is possible."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        return numba.njit(**_OPTIONS)(function)


def inlined(function: F) -> F:
    """A helper of compiled functions. A real call would count references to every array it is given."""
    return numba.njit(inline="always", **_OPTIONS)(function)
