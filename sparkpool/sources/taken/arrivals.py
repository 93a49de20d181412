"""Turns a listing of a stream's input into batches of files with rows to take, and records what was taken."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace

from sparkpool.engine.interface import Engine
from sparkpool.sources.files import CorpusFile, ReadOptions
from sparkpool.sources.files.file_source import FileSource
from sparkpool.sources.files.listing import InputFolder
from sparkpool.sources.read_options import Unreachable
from sparkpool.sources.taken.fingerprints import Fingerprint, KnownContents, engine_for, fingerprints
from sparkpool.sources.taken.ledger import Ledger
from sparkpool.sources.taken.log_names import uncompressed, with_format
from sparkpool.sources.taken.recognition import Continues, Recogniser, Waits
from sparkpool.sources.taken.record import Taken, stamp
from sparkpool.sources.taken.resume_points import resume_points
from sparkpool.sources.taken.row_samples import find_rows, joined, sample_rows
from sparkpool.sources.taken.settling import (
    Hashed,
    as_they_are_now,
    changed_since_listed,
    holds_lines,
    settled,
)


@dataclass(frozen=True)
class Arrival:
    """A file with rows to take. If it continues another, `earlier` is the entry of that one."""

    file: CorpusFile
    content: Fingerprint
    earlier: Taken | None = None


@dataclass(frozen=True)
class WaitingFile:
    file: CorpusFile
    content: Fingerprint
    verdict: Waits
    original: CorpusFile | None  # What the name of `verdict.earlier` held when the verdict was given.
    has_rest: bool  # Whether it may be `verdict.earlier` with more rows at its end.


class Arrivals:
    """`open_file` opens one file with the stream's columns, and sets its bad rows aside."""

    def __init__(
        self,
        watched: InputFolder,
        without_erased: Callable[[list[CorpusFile]], list[CorpusFile]],
        ledger: Ledger,
        engine: Engine,
        options: ReadOptions,
        id: str | None,
        open_file: Callable[[CorpusFile], FileSource],
    ) -> None:
        self._watched, self._without_erased = watched, without_erased
        self._ledger, self._record, self._engine = ledger, ledger.record, engine
        self._options, self._id, self._open_file = options, id, open_file
        self.listing: dict[str, CorpusFile] = {}
        self.waiting: dict[str, WaitingFile] = {}

    def batches(self, most_files: int) -> Iterator[list[Arrival]]:
        """List the input once. Each batch must be published and recorded before the next is asked for."""
        self.listing = {file.name: file for file in self._without_erased(self._watched.files())}
        self.waiting = {name: each for name, each in self.waiting.items() if self._still_waits(each)}
        files = [
            replace(with_format(file), may_grow=True)
            for name, file in self.listing.items()
            if file.stored.size and name not in self.waiting
            if not self._record.is_unchanged(name, file.stored)
        ]
        while files:
            again: list[CorpusFile] = []
            for group in self._groups(files, most_files):
                arrivals, postponed = self._examine(group)
                again += postponed
                for start in range(0, len(arrivals), most_files):
                    yield arrivals[start : start + most_files]
            # What has been taken meanwhile may explain a waiting file, as a rotated log does its successor.
            explained = [n for n, each in self.waiting.items() if each.verdict.earlier not in self._record]
            files = again + [self.waiting.pop(name).file for name in explained]

    def _still_waits(self, waiting: WaitingFile) -> bool:
        """The verdict stands until the file or its original changes, so the file is not read at each look."""
        now, earlier = self.listing.get(waiting.file.name), waiting.verdict.earlier
        if not now or stamp(now.stored) != stamp(waiting.file.stored):
            return False
        return earlier in self._record and self._file_named(earlier.name) == waiting.original

    def _groups(self, files: list[CorpusFile], most_files: int) -> list[list[CorpusFile]]:
        """The oldest files come first. Known names come last and together, since a rotation passes content
        from one to the next, and a name's old content must be found before its new content is recorded."""
        files = sorted(files, key=lambda file: (file.stored.modified_ns, file.name))
        known = [file for file in files if self._record.named(file.name)]
        unknown = [file for file in files if not self._record.named(file.name)]
        groups = [unknown[start : start + most_files] for start in range(0, len(unknown), most_files)] or [[]]
        return [*groups[:-1], groups[-1] + known]

    def _examine(self, files: list[CorpusFile]) -> tuple[list[Arrival], list[CorpusFile]]:
        """The files with rows to take, and those to examine again after them. Moves are recorded at once."""
        known = KnownContents(entry for entry in self._record if not entry.ignored)
        found = settled(files, lambda some: self._hashed(some, known), self._record, self._options.format)
        recogniser = Recogniser(
            self._record,
            self.listing,
            self._options,
            bool(self._id),
            self._file_named,
            lambda file: fingerprints(self._engine, [replace(file, may_grow=True)], known)[0],
            self._find_rows,
        )
        judged, archived = [], []
        for file, content, verdict in recogniser.judge_all(found):
            if isinstance(verdict, Continues):
                judged.append(_continuing(file, content, verdict.earlier))
            elif recogniser.was_left_behind(file, content):
                archived.append(Taken.ignoring(file.name, file.stored, content.sha256))
            elif isinstance(verdict, Waits):
                self._hold(file, content, verdict)
            else:
                judged.append(Arrival(file, content))
        if archived:
            self._ledger.add_notes(archived)
        postponed = self._dependent(judged, recogniser)
        ready = [each for each in judged if each.file.name not in postponed]
        self._note([each for each in ready if not _has_new_rows(each)])
        arrivals = sorted(filter(_has_new_rows, ready), key=lambda each: each.earlier is None)
        return arrivals, [each.file for each in judged if each.file.name in postponed]

    def _hold(self, file: CorpusFile, content: Fingerprint, verdict: Waits) -> None:
        earlier = verdict.earlier
        may_begin_with_it = not earlier.sha256 or earlier.sha256 in content.prefixes
        is_longer = holds_lines(file, self._options.format) and 0 < earlier.length < content.length
        original = self._file_named(earlier.name)
        self.waiting[file.name] = WaitingFile(
            file, content, verdict, original, may_begin_with_it and is_longer
        )

    def _dependent(self, arrivals: list[Arrival], recogniser: Recogniser) -> set[str]:
        """The names of the files that can only be judged once another of these is in the record.

        They continue the same entry, or begin with all of another, or have its name but for compression.
        So it makes no difference whether a file and its copy arrive together or one after the other.
        """
        telling = [
            each.content
            for each in arrivals
            if _has_new_rows(each) and each.content.sha256
            if self._id or recogniser.is_long_enough(each.content.length, each.file, each.content)
        ]
        known = KnownContents(telling)
        longer = [
            each.file
            for each in arrivals
            if min(known.lengths_for(each.content.start_hash), default=each.content.length)
            < each.content.length
        ]
        prefixes = {file.name: content.prefixes for file, content in self._hashed(longer, known)}
        claimed, dependent = set[object](), set[str]()
        for each in sorted(arrivals, key=lambda each: (not _keeps_its_name(each), each.content.length)):
            columns, sha256 = str(each.file.partitions), each.content.sha256
            claims: set[object] = {uncompressed(each.file.name)}
            claims |= {each.earlier} if each.earlier else set()
            claims |= {(columns, sha256)} if sha256 in known.hashes else set()
            begins_with = {(columns, prefix) for prefix in prefixes.get(each.file.name, ())}
            if claimed & (claims | begins_with):
                dependent.add(each.file.name)
            claimed |= claims
        return dependent

    def decided(
        self, take: Container[str], take_rest: Container[str], skip: Container[str], most_files: int
    ) -> Iterator[list[Arrival]]:
        """The batches that follow from a person's decisions about waiting files, which are given by name."""
        # One at a time and shortest first, since the next may begin with all of this one.
        while rests := [each for name, each in self.waiting.items() if name in take_rest and each.has_rest]:
            first = self.waiting.pop(min(rests, key=lambda each: each.content.length).file.name)
            yield [_continuing(first.file, first.content, first.verdict.earlier)]
            yield from self.batches(most_files)
        skipped, taken = self._released(skip), self._released(take)
        self._note(skipped)
        for start in range(0, len(taken), most_files):
            yield taken[start : start + most_files]

    def _released(self, names: Container[str]) -> list[Arrival]:
        released = [self.waiting.pop(name) for name in list(self.waiting) if name in names]
        return [Arrival(each.file, each.content) for each in released]

    def entries_for(self, arrivals: Sequence[Arrival], source: FileSource | None) -> list[Taken]:
        """What to record of a batch. `source` has read it, and is None where only Hadoop could."""
        bad = source.bad_files if source else set()
        entries = [
            Taken.ignoring(each.file.name, each.file.stored) for each in arrivals if each.file.name in bad
        ]
        good = [each for each in arrivals if each.file.name not in bad]
        engine = self._engine_for(*(each.file for each in good))
        samples = sample_rows(source, self._id, self._ledger.salt, engine) if source else {}
        points = resume_points(source, engine) if source else {}
        for each in good:
            name, earlier = each.file.name, each.earlier
            sample = joined(self._sample_of_taken(each), samples.get(name, "")) if source else None
            byte, row = points.get(name, (earlier.resume_byte, earlier.resume_row) if earlier else (0, 0))
            entry = replace(_entry_of(each), batch=self._ledger.batches, read_as="")
            entries += [replace(entry, row_sample=sample, resume_byte=byte, resume_row=row)]
            entries += self._left_behind(each)
        self._check_not_replaced(arrivals)
        return entries

    def _note(self, arrivals: Sequence[Arrival]) -> None:
        """Record files that need no batch: they were only moved or touched, or a person said to skip them."""
        entries = []
        for arrival in arrivals:
            entry = _entry_of(arrival)
            if entry.row_sample is None and entry.sha256:
                entry = replace(entry, row_sample=self._sample_whole(arrival.file))
            entries += [entry, *self._left_behind(arrival)]
        if entries:
            self._ledger.add_notes(entries)

    def _sample_of_taken(self, arrival: Arrival) -> str:
        """An entry of an earlier release has no sample, and gets one when its file is next recognised."""
        if arrival.earlier is None:
            return ""
        sample = arrival.earlier.row_sample
        return self._sample_whole(arrival.file) if sample is None else sample

    def _sample_whole(self, file: CorpusFile) -> str:
        source = self._open_file(replace(file, rows_taken=0, resume_byte=0, resume_row=0))
        return sample_rows(source, self._id, self._ledger.salt, self._engine_for(file)).get(file.name, "")

    def _find_rows(self, file: CorpusFile, wanted: set[str]) -> set[str]:
        return find_rows(self._open_file(file), self._id, self._ledger.salt, wanted, self._engine_for(file))

    def _left_behind(self, arrival: Arrival) -> list[Taken]:
        """A cut-off upload, an older export or the uncompressed file may still lie under the old name."""
        earlier = arrival.earlier
        old = self.listing.get(earlier.name) if earlier and earlier.name != arrival.file.name else None
        if earlier and old and stamp(old.stored) == stamp(earlier):
            return [Taken.ignoring(earlier.name, earlier, earlier.sha256)]
        return []

    def _check_not_replaced(self, arrivals: Sequence[Arrival]) -> None:
        """A file may have grown since it was hashed, but the rows that were read must be the hashed ones."""
        changed = changed_since_listed([each.file for each in arrivals if each.content.sha256])
        for each in arrivals:
            if each.file.name in changed and as_they_are_now([each.file]):
                (again,) = fingerprints(self._engine, [each.file])
                if again is None or again.sha256 != each.content.sha256:
                    raise Unreachable(f"{each.file.name} was replaced while it was being read. Run again.")

    def _hashed(self, files: Sequence[CorpusFile], known: KnownContents) -> Hashed:
        found = zip(files, fingerprints(self._engine, files, known), strict=True)
        return [(file, content) for file, content in found if content]

    def _file_named(self, name: str) -> CorpusFile | None:
        if self._watched.holds(name):
            return self.listing.get(name)
        return next((CorpusFile(stored, name) for stored in (self._watched.folder / name).files()), None)

    def _engine_for(self, *files: CorpusFile) -> Engine:
        return engine_for(files, self._engine)


def _continuing(file: CorpusFile, content: Fingerprint, earlier: Taken) -> Arrival:
    return Arrival(with_format(file, earlier.name, *earlier.former_names), content, earlier)


def _has_new_rows(arrival: Arrival) -> bool:
    earlier = arrival.earlier
    return earlier is None or bool(earlier.sha256 and earlier.length < arrival.content.length)


def _keeps_its_name(arrival: Arrival) -> bool:
    return arrival.earlier is not None and arrival.earlier.name == arrival.file.name


def _entry_of(arrival: Arrival) -> Taken:
    file, content = arrival.file, arrival.content
    entry = Taken(file.name, *stamp(file.stored))
    if arrival.earlier:
        entry = arrival.earlier.found_as(file.name, file.stored)
    return replace(
        entry,
        sha256=content.sha256,
        length=content.length,
        start_hash=content.start_hash,
        is_cut=content.is_cut,
    )
