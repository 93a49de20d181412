"""Models on the Hugging Face hub, named `hf:ORG/NAME` or `hf:ORG/NAME@REVISION`.

Only the files that are needed are downloaded. A file is there, is known to be absent, or is unknown because
the hub could not be asked. The last two are kept apart, since a model without its settings is another model.
"""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

from sparkpool.store.location import Location, PathLike
from sparkpool.vectors.file_bytes import Unreadable

PREFIX = "hf:"
Files = dict[str, Location]
# The commit that each source stands for. `fetch` uses the entries that exist, and adds the others.
Revisions = dict[str, str]

# Only a download of the whole repository brings these, since no program needs them to run the model.
_SIGNS_OF_A_WHOLE_DOWNLOAD = (".gitattributes", "README.md")


class Get(Protocol):
    def __call__(self, name: str, /, *, must_know: bool = False) -> Location | None:
        """Return one of a model's files, or None if it has no such file.

        When the hub cannot be asked, a file that is not in the cache counts as absent. With `must_know`,
        that is an error instead, unless its absence is certain.
        """


def shown(source: PathLike) -> str:
    """Return the source for messages and manifests, without any password of a URI."""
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
    """Return the files that `choose` picks. The cache comes first, so a scheduled job needs no network."""
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import validate_repo_id

    revisions = {} if revisions is None else revisions
    name, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        validate_repo_id(name)
    except HFValidationError as error:
        raise Unreadable("That is not a model's name. Write hf:ORG/NAME.") from error
    files = _Repository(name, revisions.get(source) or revision or None).files(choose)
    revisions[source] = _commit_of(next(iter(files.values())))
    return files


def _commit_of(cached_file: Location) -> str:
    return cached_file.path.rpartition("/snapshots/")[2].partition("/")[0]


class _UnknownFile(Exception):
    """Neither the file nor the fact of its absence could be had. The argument is the file's name."""


class _Repository:
    """One revision of one model, with three ways to look up its files."""

    def __init__(self, name: str, revision: str | None) -> None:
        from huggingface_hub import constants

        self.name, self.revision = name, revision
        self._cache = Path(constants.HF_HUB_CACHE) / f"models--{name.replace('/', '--')}"
        self._commit: str | None = None  # known once a file has been found
        self._absent: set[str] = set()  # according to the hub, in this run

    def files(self, choose: Callable[[Get], Files]) -> Files:
        known_fault = None
        try:
            return choose(self._from_records)
        except _UnknownFile:
            pass
        except Unreadable as fault:  # a newer commit may have mended it, so the hub is asked all the same
            known_fault = fault
        try:
            return choose(self._from_hub)
        except _UnknownFile as failure:
            if known_fault:
                raise known_fault from None
            return self._without_hub(choose, failure)
        except Unreadable as error:
            if self._commit is None:
                raise Unreadable("The hub has none of its files. Check the name and HF_ENDPOINT.") from error
            raise
        finally:
            self._record_absences()

    def _without_hub(self, choose: Callable[[Get], Files], failure: _UnknownFile) -> Files:
        """Use what is cached, after a network failure, a refusing proxy or a missing token."""
        with suppress(_UnknownFile, Unreadable):
            return choose(self._from_cache)
        error = failure.__cause__
        reason = " ".join(str(error and (error.__cause__ or error)).split())[:200].rstrip(".")
        raise Unreadable(
            f"Its {failure} is not in the cache, and the hub did not give it ({reason}). Check the name, the "
            "network, HF_HUB_OFFLINE and, for a private model, HF_TOKEN; or download the model elsewhere and "
            "give its folder."
        ) from error

    def _from_records(self, name: str, /, *, must_know: bool = True) -> Location | None:
        """Return a cached file, or None if its absence is on record."""
        from huggingface_hub import try_to_load_from_cache

        found = try_to_load_from_cache(self.name, name, revision=self.revision)
        if isinstance(found, str):
            return self._found(found)
        # The library returns None for a file that it knows nothing of, and a marker for an absent one.
        if found is None and not self._absence_record(name).is_file():
            raise _UnknownFile(name)
        return None

    def _from_hub(self, name: str, /, *, must_know: bool = True) -> Location | None:
        from huggingface_hub import hf_hub_download

        try:
            return self._found(hf_hub_download(self.name, name, revision=self.revision))
        except Exception as error:  # the HTTP client's errors differ between the library's versions
            if not _means_no_such_file(error):
                raise _UnknownFile(name) from error
        self._absent.add(name)
        return None

    def _from_cache(self, name: str, /, *, must_know: bool = False) -> Location | None:
        try:
            return self._from_records(name)
        except _UnknownFile:
            if must_know and not any(map(self._from_cache, _SIGNS_OF_A_WHOLE_DOWNLOAD)):
                raise
            return None

    def _found(self, path: str) -> Location:
        file = Location.of(Path(path))
        self._commit = _commit_of(file)
        return file

    def _absence_record(self, name: str) -> Path:
        """The library records an absence only if the answer names a commit, which a mirror's may not.

        So sparkpool keeps records of its own in the model's cache folder, where no other client reads them.
        """
        revision = self.revision or "main"
        branch = self._cache / "refs" / revision
        commit = branch.read_text() if branch.is_file() else revision
        return self._cache / ".sparkpool_absent" / commit / name

    def _record_absences(self) -> None:
        if self._commit is None:
            return
        with suppress(OSError):  # the cache may be read-only
            for record in map(self._absence_record, self._absent):
                record.parent.mkdir(parents=True, exist_ok=True)
                record.touch()


def _means_no_such_file(error: BaseException) -> bool:
    """Whether the server answered 404 for the file itself, and not for the model or the revision."""
    from huggingface_hub import errors

    if isinstance(error, errors.LocalEntryNotFoundError):  # it wraps a mirror's plain 404, as any failure
        response = getattr(error.__cause__, "response", None)
        return getattr(response, "status_code", None) == 404
    return isinstance(error, errors.EntryNotFoundError)
