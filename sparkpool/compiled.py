"""One way to compile a function with numba: once for each host, and quick to load."""

import fcntl
import hashlib
import multiprocessing
import os
import tempfile
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numba
from numba.core.compiler_lock import global_compiler_lock

from sparkpool.progress import log

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered so that they vectorise, but NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
_PATIENCE_SECONDS = 60  # with another process that is compiling, and may have been suspended
_compiling: list[ExitStack] = []  # a function's compilation starts those of the functions that it calls
_locked_folders: set[str] = set()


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
    loader = function.__globals__.get("__loader__")
    if hasattr(loader, "archive") and (file := _unzipped(loader, function.__module__)):
        function.__code__ = function.__code__.replace(co_filename=file)
    # This names the cache's files. Processors of two kinds that shared them could swap their machine code.
    function.__qualname__ += f"_{_processor()}"
    try:
        is_on_disk = os.path.exists(function.__code__.co_filename)
        dispatcher: Any = numba.njit(cache=is_on_disk, **_OPTIONS | options)(function)
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        dispatcher = numba.njit(**_OPTIONS | options)(function)
    if hasattr(stored := getattr(dispatcher, "_cache", None), "_load_overload"):
        stored.load_overload = partial(_load, stored)  # type: ignore[union-attr]
        dispatcher.compile = partial(_compile, dispatcher.compile)
    return dispatcher


@cache
def _unzipped(loader: Any, module: str) -> str | None:
    """numba caches beside a source file. Each application has its --py-files in another place, so they get
    one on the host that is named by their content."""
    with suppress(OSError):
        home = Path(tempfile.gettempdir()) / f"sparkpool.compiled.{os.getuid()}"
        home.mkdir(0o700, exist_ok=True)
        if (status := home.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            return None  # whoever can write there could have their code run
        file = home / hashlib.sha256(Path(loader.archive).read_bytes()).hexdigest()[:24] / f"{module}.py"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            (draft := file.with_suffix(f".{os.getpid()}")).write_bytes(loader.get_source(module).encode())
            with suppress(FileExistsError):  # a second file would have another time, and void the cache
                os.link(draft, file)
            draft.unlink()
        return str(file)
    return None


def _compile(numbas_own: Callable[[Any], Any], signature: Any) -> Any:
    with global_compiler_lock, ExitStack() as until_saved:
        _compiling.append(until_saved)
        until_saved.callback(_compiling.pop)
        return numbas_own(signature)


def _load(stored: Any, signature: Any, context: Any) -> Any:
    """numba's own way first imports all that compiling could need, SciPy too: half a second for nothing."""
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    if (code := stored._load_overload(signature, context)) is None and _compiling:
        _wait_for_turn(stored.cache_path, _compiling[-1])
        code = stored._load_overload(signature, context)
    if code is None:
        _announce()
        context.refresh()
    return code


def _wait_for_turn(folder: str, holder: ExitStack) -> None:
    """Workers start together. One compiles, and the others then load its result."""
    if folder in _locked_folders:
        return
    with suppress(OSError):  # where there are no locks, each compiles
        descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _PATIENCE_SECONDS
        holder.callback(os.close, descriptor)
        _locked_folders.add(folder)
        holder.callback(_locked_folders.remove, folder)
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)


@cache
def _announce() -> None:
    is_worker = multiprocessing.parent_process() or "PYTHON_WORKER_FACTORY_SECRET" in os.environ
    (log.warning if is_worker else log.info)("Compiling for this processor. Later runs reuse the result.")


def uncounted(function: F) -> F:
    """`compiled`, for a function that makes no array. Its loops skip numba's atomic reference counts."""
    return compiled(function, _nrt=False)


def inlined(function: F) -> F:
    """A helper of compiled functions. A real call would count references to every array it is given."""
    return numba.njit(inline="always", **_OPTIONS)(function)
