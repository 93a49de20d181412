"""Compiling functions with numba, so that each host compiles once and later processes start quickly.

This replaces some private methods of numba's disk cache, which is why pyproject.toml bounds numba's version.
"""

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
# How long to wait for another process that is compiling. It may have been suspended, and never finish.
_LOCK_TIMEOUT_SECONDS = 60
# One entry for each compilation in progress. They nest, since compiling a function compiles those it calls.
_compilations: list[ExitStack] = []
_locked_folders: set[str] = set()


def compiled(function: F, **options: Any) -> F:
    """Compile on first use, and cache the machine code on disk for other processes where that is possible."""
    loader = function.__globals__.get("__loader__")
    if hasattr(loader, "archive") and (file := _extract_source(loader, function.__module__)):
        function.__code__ = function.__code__.replace(co_filename=file)
    # numba names the cache files after the function. Hosts with different processors may share a folder,
    # and must not overwrite each other's machine code.
    function.__qualname__ += f"_{_processor_id()}"
    try:
        is_on_disk = os.path.exists(function.__code__.co_filename)
        dispatcher: Any = numba.njit(cache=is_on_disk, **_OPTIONS | options)(function)
    except RuntimeError:  # a read-only install with no writable home has nowhere to cache
        dispatcher = numba.njit(**_OPTIONS | options)(function)
    disk_cache: Any = getattr(dispatcher, "_cache", None)
    if hasattr(disk_cache, "_load_overload"):
        # numba checks only the function's own file, but its code holds functions and constants from others.
        disk_cache._cache_file._source_stamp = disk_cache._cache_file._source_stamp, _package_digest()
        disk_cache.load_overload = partial(_load, disk_cache)
        disk_cache.save_overload = partial(_save, disk_cache)
        dispatcher.compile = partial(_compile, dispatcher.compile)
    return dispatcher


def uncounted(function: F) -> F:
    """Like `compiled`, without numba's atomic reference counting. The function cannot allocate arrays."""
    return compiled(function, _nrt=False)


def inlined(function: F) -> F:
    """For a helper of compiled functions. A real call would count references to every array it is given."""
    return numba.njit(inline="always", **_OPTIONS)(function)


@cache
def _package_digest() -> str:
    """A hash of all the package's source files. For a zip file, see `_extract_source` instead."""
    files = sorted(Path(__file__).parent.rglob("[!.]*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


@cache
def _processor_id() -> str:
    """A short hash of the processor model and instruction sets that numba compiles for."""
    from llvmlite import binding
    from numba.core import codegen, config

    name, features = getattr(config, "CPU_NAME", None), getattr(config, "CPU_FEATURES", None)
    processor = (
        name or binding.get_host_cpu_name(),
        codegen.get_host_cpu_features() if features is None else features,
    )
    return f"{zlib.crc32(repr(processor).encode()):08x}"


@cache
def _extract_source(loader: Any, module: str) -> str | None:
    """Copy a module's source out of its zip file, and return the copy's path, or None if that fails.

    numba caches beside a source file, and each Spark application has its --py-files in a different folder.
    The copy's folder is named after the zip file's content, so all applications on a host share one cache.
    """
    with suppress(OSError):
        home = Path(tempfile.gettempdir()) / f"sparkpool.compiled.{os.getuid()}"
        home.mkdir(0o700, exist_ok=True)
        if (status := home.lstat()).st_uid != os.getuid() or status.st_mode & 0o077:
            return None  # another user could put machine code there, and this process would run it
        file = home / hashlib.sha256(Path(loader.archive).read_bytes()).hexdigest()[:24] / f"{module}.py"
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            (draft := file.with_suffix(f".{os.getpid()}")).write_bytes(loader.get_source(module).encode())
            # Never replace another process's copy: a new modification time would invalidate the cache.
            with suppress(FileExistsError):
                os.link(draft, file)
            draft.unlink()
        return str(file)
    return None


def _compile(numba_compile: Callable[[Any], Any], signature: Any) -> Any:
    """Compile as numba does, and hold the lock that `_load` may take until the result has been saved."""
    with global_compiler_lock, ExitStack() as compilation:
        _compilations.append(compilation)
        compilation.callback(_compilations.pop)
        return numba_compile(signature)


def _load(disk_cache: Any, signature: Any, context: Any) -> Any:
    """The cached machine code, or None if the function must be compiled.

    numba's own method first imports all that compiling could need, including SciPy, which takes half a
    second. This one does so only when the cache has nothing.
    """
    from numba.core.runtime import rtsys

    rtsys.initialize(context)
    if (code := _read(disk_cache, signature, context)) is None and _compilations:
        _lock_folder(disk_cache.cache_path, _compilations[-1])
        code = _read(disk_cache, signature, context)  # the lock's last holder may have compiled it
    if code is None:
        _announce_compiling()
        context.refresh()
    return code


def _read(disk_cache: Any, signature: Any, context: Any) -> Any:
    try:
        return disk_cache._load_overload(signature, context)
    except Exception:  # unpickling a damaged file can raise nearly anything
        _invalidate(disk_cache)
        return None


def _save(disk_cache: Any, signature: Any, code: Any) -> None:
    """A cache that cannot be written, say on a full disk, only means that the next process compiles too."""
    try:
        disk_cache._save_overload(signature, code)
    except Exception:
        # numba writes the index first, so it may now point to the machine code of an older source file.
        _invalidate(disk_cache)


def _invalidate(disk_cache: Any) -> None:
    with suppress(OSError):
        os.unlink(disk_cache._cache_file._index_path)


def _lock_folder(folder: str, compilation: ExitStack) -> None:
    """Workers start together. With this lock one of them compiles, and the others then load its result."""
    if folder in _locked_folders:
        return
    with suppress(OSError):  # on a file system with no locks, each worker compiles
        descriptor, deadline = os.open(folder, os.O_RDONLY), time.monotonic() + _LOCK_TIMEOUT_SECONDS
        compilation.callback(os.close, descriptor)
        _locked_folders.add(folder)
        compilation.callback(_locked_folders.remove, folder)
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.02)


@cache
def _announce_compiling() -> None:
    """Say it once for each process. Workers have no log handler, so Python shows only their warnings."""
    is_worker = multiprocessing.parent_process() or "PYTHON_WORKER_FACTORY_SECRET" in os.environ
    (log.warning if is_worker else log.info)("Compiling for this processor. Later runs reuse the result.")
