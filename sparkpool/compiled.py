"""One way to compile a function with numba."""

import os
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

import numba

from sparkpool.progress import log

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}


@cache
def _processor() -> str:
    from llvmlite import binding
    from numba.core import codegen, config

    name, features = getattr(config, "CPU_NAME", None), getattr(config, "CPU_FEATURES", None)
    kind = (
        name or binding.get_host_cpu_name(),
        codegen.get_host_cpu_features() if features is None else features,
    )
    return f"{zlib.crc32(repr(kind).encode()):08x}"


def compiled(function: F, **options: Any) -> F:
    """Compile on first use, and keep the machine code on disk for other workers where that is possible."""
    # From a zip file, as with --py-files, numba would write to the home folder without checking that it can.
    is_on_disk = os.path.exists(function.__code__.co_filename)
    # This names the cache's files. Processors of two kinds that shared them could swap their machine code.
    function.__qualname__ += f"_{_processor()}"
    try:
        dispatcher = numba.njit(cache=is_on_disk, **_OPTIONS, **options)(function)
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        dispatcher = numba.njit(**_OPTIONS, **options)(function)
    if hasattr(stored := getattr(dispatcher, "_cache", None), "_load_overload"):
        stored.load_overload = partial(_load, stored)  # type: ignore[union-attr]
    return dispatcher


def _load(stored: Any, signature: Any, context: Any) -> Any:
    """numba's own way first imports all that compiling could need, SciPy too: half a second for nothing."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    if (code := stored._load_overload(signature, context)) is None:
        _announce()
        context.refresh()
    return code


@cache
def _announce() -> None:
    log.info("Compiling for this processor. Later runs reuse the result.")


def uncounted(function: F) -> F:
    """`compiled`, for a function that makes no array. Its loops skip numba's atomic reference counts."""
    return compiled(function, _nrt=False)


def inlined(function: F) -> F:
    """A helper of compiled functions. A real call would count references to every array it is given."""
    return numba.njit(inline="always", **_OPTIONS)(function)
