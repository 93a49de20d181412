"""`hf:ORG/NAME`, or `hf:ORG/NAME@REVISION`: just the files that are needed of a Hugging Face model."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from sparkpool.store.location import Location, PathLike
from sparkpool.vectors.file_bytes import Unreadable

PREFIX = "hf:"
Get = Callable[[str], Location | None]  # one of a model's files by its name, if there is one
Files = dict[str, Location]
# The commit that each source stands for. `fetch` keeps to those that are there, and adds the others.
Revisions = dict[str, str]


def shown(source: PathLike) -> str:
    """For messages and manifests: with no secret of a URI."""
    return str(source if str(source).startswith(PREFIX) else Location.of(source))


def stamps_of(source: str, files: Iterable[Location]) -> list[dict[str, Any]]:
    """What a manifest records about a source's files, so that a later run can tell if they changed."""
    if not source.startswith(PREFIX):
        return [stored.stamp() for file in files for stored in file.files()]
    # Files of the hub go by their content, since times and cache paths differ from machine to machine.
    return [{"path": f"{source}/{file.name}", "sha256": _digest(file)} for file in files]


def _digest(file: Location) -> str:
    with open(file.path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def fetch(source: str, choose: Callable[[Get], Files], revisions: Revisions | None = None) -> Files:
    """The files that `choose` asks for. The cache comes first, so a scheduled job needs no network."""
    from huggingface_hub import errors

    revisions = {} if revisions is None else revisions
    name, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        files = _fetch(name, revisions.get(source) or revision or None, choose)
    except errors.HFValidationError as error:
        raise Unreadable("That is not a model's name. Write hf:ORG/NAME.") from error
    except Unreadable:
        raise
    except Exception as error:  # the HTTP client's errors differ between the hub library's versions
        reason = " ".join(str(error.__cause__ or error).split())[:200].rstrip(".")
        raise Unreadable(
            f"It is not in the cache, and the hub did not give it ({reason}). Check the name, the network, "
            "HF_HUB_OFFLINE and, for a private model, HF_TOKEN; or download it elsewhere and give its folder."
        ) from error
    revisions[source] = next(iter(files.values())).path.rpartition("/snapshots/")[2].partition("/")[0]
    return files


def _fetch(name: str, revision: str | None, choose: Callable[[Get], Files]) -> Files:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    def cached(file: str, sure: bool) -> Location | None:
        """Another client may have fetched only some of the files, so an absence is `sure` only if noted."""
        found = try_to_load_from_cache(name, file, revision=revision)
        if found is None and sure:
            raise Unreadable
        return Location.of(found) if isinstance(found, str) else None

    def downloaded(file: str) -> Location | None:
        try:
            return Location.of(Path(hf_hub_download(name, file, revision=revision)))
        except errors.LocalEntryNotFoundError:  # the hub was not reached
            raise
        except errors.EntryNotFoundError:
            return None

    with suppress(Unreadable):
        return choose(partial(cached, sure=True))
    try:
        return choose(downloaded)
    except errors.LocalEntryNotFoundError:
        with suppress(Unreadable):
            return choose(partial(cached, sure=False))
        raise
