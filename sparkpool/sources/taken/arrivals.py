"""What each file in a stream's input is: new, grown, moved, changed or still being written."""

import posixpath
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from sparkpool.engine.interface import Engine
from sparkpool.errors import SparkpoolError
from sparkpool.sources.files import CorpusFile
from sparkpool.sources.taken.fingerprints import Fingerprint, fingerprints, open_for_writing
from sparkpool.sources.taken.ledger import Ledger, Taken
from sparkpool.store.location import Location, StoredFile
from sparkpool.store.manifest import in_threads

QUIET_SECONDS = 1.0  # how long a file that ends within a line must lie still to count as finished
_LINE_FORMATS = ("csv", "tsv", "text", "jsonl")


@dataclass(frozen=True)
class Arrival:
    """A file with rows to take. If it has grown, `earlier` is what was taken of it under `earlier_name`."""

    file: CorpusFile
    content: Fingerprint
    earlier_name: str = ""
    earlier: Taken | None = None
    stubs: tuple[CorpusFile, ...] = ()  # cut-off copies of it that came at the same time


class Arrivals:
    """`on_changed` hears of each known name that now has other content."""

    def __init__(
        self, folder: Location, ledger: Ledger, engine: Engine, on_changed: Callable[[str], None]
    ) -> None:
        self._folder, self._ledger, self._engine, self._on_changed = folder, ledger, engine, on_changed
        self.must_look_again = False
        self._changed: dict[str, tuple[int, int]] = {}

    def unfamiliar(self, listing: Sequence[CorpusFile]) -> list[CorpusFile]:
        """By their stamps; oldest first. A file with no bytes may yet be filled."""
        known, self.must_look_again = self._ledger.files, False
        files = [
            file
            for file in listing
            if (file.stored.size or file.name in known)
            and not (file.name in known and _stamp(known[file.name]) == _stamp(file.stored))
            and self._changed.get(file.name) != _stamp(file.stored)
        ]
        return sorted(files, key=lambda file: (file.stored.modified_ns, file.name))

    def report_changed(self, file: CorpusFile) -> None:
        self._changed[file.name] = _stamp(file.stored)
        self._on_changed(file.name)

    def examine(self, files: Sequence[CorpusFile]) -> list[Arrival]:
        """Those with rows to take. The ledger learns of the ones that have only moved or been touched."""
        known, kin, notes, arrivals = self._ledger.files, _Kin(self._ledger.files), dict[str, Taken](), []
        for file, content in self._settled(_as_they_are_now(files), kin):
            names = [name for name in kin.of(file, content) if self._is_start_of(name, file, content)]
            name = max(names, key=lambda name: (known[name].length, name == file.name), default="")
            if name and known[name].sha256 and known[name].length < content.length:
                arrivals.append(Arrival(file, content, name, known[name]))
            elif name:
                taken = replace(
                    known[name], read_as=known[name].read_as or name, inode=_inode(file), moved=False
                )
                known |= (noted := self._renamed(name, file, taken))  # at once, for the files after this one
                notes |= noted
            elif file.name in known and not known[file.name].bad:
                self.report_changed(file)
            elif file.stored.size:
                arrivals.append(Arrival(file, content))
        if notes:
            self._ledger.note(notes)
        # Of two files that go on from one, the second waits until it can be compared with the first.
        firsts = {
            each.earlier_name or each.file.name: each for each in reversed(self._without_stubs(arrivals))
        }
        self.must_look_again |= len(firsts) < len(arrivals)
        return list(firsts.values())[::-1]

    def _without_stubs(self, arrivals: list[Arrival]) -> list[Arrival]:
        cut_off = defaultdict[str, dict[int, Arrival]](dict)
        for each in (each for each in arrivals if each.content.opening and not each.content.ends_whole):
            cut_off[each.content.opening][each.content.length] = each
        longer = [
            a for a in arrivals if a.content.length > min(cut_off.get(a.content.opening, [a.content.length]))
        ]
        found = fingerprints(
            self._engine, [(each.file, list(cut_off[each.content.opening])) for each in longer], {}
        )
        kept = {each.file.name: each for each in arrivals}
        for each, content in sorted(zip(longer, found, strict=True), key=lambda pair: pair[0].content.length):
            for length, start in content.starts.items() if content else ():
                stub = cut_off[each.content.opening][length]
                alike = start == (stub.content.sha256, True) and stub.file.partitions == each.file.partitions
                if alike and stub.file.name in kept and stub.earlier == each.earlier:
                    stubs = (*kept[each.file.name].stubs, stub.file, *kept.pop(stub.file.name).stubs)
                    kept[each.file.name] = replace(each, stubs=stubs)
        return list(kept.values())

    def page(self, arrivals: Sequence[Arrival], bad: set[str]) -> dict[str, Taken]:
        """What the ledger should say once these have been read. `bad` names those that gave no rows."""
        self._check_unchanged(arrivals)
        page: dict[str, Taken] = {}
        for each in arrivals:
            file, content = each.file, each.content
            opening = "" if content.ends_whole else content.opening
            taken = Taken(0, 0, content.sha256, content.length, opening, _inode(file), self._ledger.batches)
            if file.name in bad:
                taken = each.earlier or Taken(0, 0, bad=True)
            else:
                page |= {stub.name: Taken(*_stamp(stub.stored), moved=True) for stub in each.stubs}
            page |= self._renamed(each.earlier_name or file.name, file, taken)
        return page

    def _renamed(self, name: str, file: CorpusFile, taken: Taken) -> dict[str, Taken]:
        left = {name: replace(self._ledger.files[name], moved=True)} if name != file.name else {}
        return left | {file.name: replace(taken, size=file.stored.size, modified_ns=file.stored.modified_ns)}

    def _is_start_of(self, name: str, file: CorpusFile, content: Fingerprint) -> bool:
        """Whether what was taken under `name` is all of `file`, or how it begins."""
        taken, before = self._ledger.files[name], replace(file, name=name)
        if taken.bad or before.partitions != file.partitions or (taken.moved and name != file.name):
            return False
        same_time = _is_same_time(taken.modified_ns, file.stored.modified_ns)
        same_place, same_name = _bare(before) == _bare(file), _base(before) == _base(file)
        if not taken.sha256:  # of an earlier release, or on storage whose files the driver does not read
            same_size = taken.size in (file.stored.size, content.length)
            is_likely = same_name or file.stored.location.storage.reached_by_tasks
            return same_size and same_time and is_likely and (same_place or self._is_gone(name))
        if taken.sha256 == content.sha256:
            copied = same_name and not self._folder.storage.renames  # where a move is a copy, with a new time
            return same_place or ((same_time or copied) and self._is_gone(name))
        start, within_line = content.starts.get(taken.length, ("", False))
        if start != taken.sha256 or taken.moved:
            return False
        is_related = same_name or 0 < taken.inode == _inode(file)
        return (
            same_place or bool(taken.opening and within_line) or (is_related and self._has_left(name, taken))
        )

    def _is_gone(self, name: str) -> bool:
        return not (self._folder / name).exists()

    def _has_left(self, name: str, taken: Taken) -> bool:
        """A rotated log leaves its name to another file."""
        place = (self._folder / name).on_disk
        return self._is_gone(name) or bool(place and taken.inode and place.stat().st_ino != taken.inode)

    def _settled(self, files: list[CorpusFile], kin: "_Kin") -> list[tuple[CorpusFile, Fingerprint]]:
        """Of a file that is still being written, only whole lines are taken, or for now nothing."""
        found = self._fingerprinted(files, kin)
        doubtful = [f for f, content in found if not (content.ends_whole or (f.codec and content.sha256))]
        if not doubtful or not self._folder.storage.reached_by_tasks:
            return found
        ages = [time.time() - file.stored.modified_ns / 1e9 for file in doubtful]
        time.sleep(max((QUIET_SECONDS - age for age in ages if abs(age) < QUIET_SECONDS), default=0))
        written, now = (
            open_for_writing(),
            {file.name: _stamp(file.stored) for file in _as_they_are_now(doubtful)},
        )
        growing = {
            file.name
            for file in doubtful
            if now.get(file.name) != _stamp(file.stored) or file.stored.location.resolved().path in written
        }
        lines = [
            replace(file, stored=replace(file.stored, size=content.last_line))
            for file, content in found
            if file.name in growing and not file.codec and file.named_format in _LINE_FORMATS
            if content.last_line > self._ledger.files.get(file.name, Taken(0, 0)).length
        ]
        return [each for each in found if each[0].name not in growing] + self._fingerprinted(lines, kin)

    def _fingerprinted(self, files: list[CorpusFile], kin: "_Kin") -> list[tuple[CorpusFile, Fingerprint]]:
        if not self._folder.storage.reached_by_tasks:
            return [(file, Fingerprint()) for file in files]
        files = [replace(file, may_grow=True) for file in files]
        found = fingerprints(self._engine, [(file, kin.lengths(file)) for file in files], kin.cut_off)
        return [(file, content) for file, content in zip(files, found, strict=True) if content]

    def _check_unchanged(self, arrivals: Sequence[Arrival]) -> None:
        """A file may grow or go once it is read, but its rows must be those of its fingerprint."""
        now = {file.name: _stamp(file.stored) for file in _as_they_are_now([each.file for each in arrivals])}
        for each in (each for each in arrivals if each.content.sha256 and each.file.name in now):
            if now[each.file.name] != _stamp(each.file.stored):
                (again,) = fingerprints(self._engine, [(each.file, ())], {})
                if again is None or again.sha256 != each.content.sha256:
                    raise SparkpoolError(f"{each.file.name} was replaced while it was being read. Run again.")


class _Kin:
    """Finds the few known names that a file may have had, without a walk of all for each file."""

    def __init__(self, known: dict[str, Taken]) -> None:
        self._known, self._names = known, defaultdict[object, list[str]](list)
        self.cut_off: dict[str, set[int]] = {}
        for name, taken in known.items():
            for key in (posixpath.basename(name).partition(".")[0], taken.inode, taken.opening):
                self._names[key].append(name)
            self._names[taken.sha256 or (taken.size,)].append(name)
            if taken.opening:
                self.cut_off.setdefault(taken.opening, set()).add(taken.length)

    def _related(self, file: CorpusFile, *more: object) -> list[str]:
        keys = (posixpath.basename(file.name).partition(".")[0], _inode(file), *more)
        return list(dict.fromkeys(name for key in keys if key for name in self._names.get(key, ())))

    def lengths(self, file: CorpusFile) -> set[int]:
        return {self._known[name].length for name in self._related(file)}

    def of(self, file: CorpusFile, content: Fingerprint) -> list[str]:
        names = self._related(file, content.sha256, content.opening, (file.stored.size,), (content.length,))
        hashes = {"", content.sha256, *(start for start, _ in content.starts.values())}
        return [name for name in names if self._known[name].sha256 in hashes]


def _stamp(file: StoredFile | Taken) -> tuple[int, int]:
    return file.size, file.modified_ns


def _is_same_time(before: int, now: int) -> bool:
    """Tools keep a time to the nanosecond, the microsecond or the second."""
    return abs(before - now) <= 1000 or now in (before - before % 10**6, before - before % 10**9)


def _bare(file: CorpusFile) -> str:
    return posixpath.splitext(file.name)[0] if file.codec else file.name


def _base(file: CorpusFile) -> str:
    return posixpath.basename(_bare(file))


def _inode(file: CorpusFile) -> int:
    with suppress(OSError):
        return place.stat().st_ino if (place := file.stored.location.on_disk) else 0
    return 0


def _as_they_are_now(files: Sequence[CorpusFile]) -> list[CorpusFile]:
    """Since it was listed, a file may have grown or gone."""
    found = in_threads(
        lambda file: [replace(file, stored=now) for now in file.stored.location.files()], files
    )
    return [file for each in found for file in each]
